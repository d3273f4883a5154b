"""Turns WGSL into the SPIR-V that Chrome would give a Vulkan driver."""

import os
import re
import subprocess
from pathlib import Path

# Dawn prints the SPIR-V of each pipeline that it makes.
MAKE_PIPELINE = """
import { readFileSync } from "node:fs";
import { create } from "webgpu";
const gpu = create(["enable-dawn-features=allow_unsafe_apis,dump_shaders"]);
const adapter = await gpu.requestAdapter();
const device = await adapter.requestDevice({
  requiredFeatures: ["shader-f16", "subgroups"],
  requiredLimits: { maxComputeWorkgroupStorageSize: 32768 },
});
const module = device.createShaderModule({ code: readFileSync(0, "utf8") });
await device.createComputePipelineAsync({ layout: "auto", compute: { module } });
process.exit();
"""


def translate(wgsl: str, tools: Path) -> tuple[bytes, dict[int, bool]]:
    """The module, and whether each binding is a uniform. `tools` has lavapipe and spirv-as."""
    driver = str(next(tools.glob("share/vulkan/icd.d/lvp*.json")))
    dawn = subprocess.run(
        ["node", "--input-type=module", "--eval", MAKE_PIPELINE],
        check=False,
        input=wgsl,
        capture_output=True,
        text=True,
        env={**os.environ, "VK_DRIVER_FILES": driver, "VK_ICD_FILENAMES": driver},
    )
    dump = re.search(r"; SPIR-V.*OpFunctionEnd", dawn.stdout, re.DOTALL)
    if dawn.returncode or not dump:
        raise SystemExit(f"Dawn failed: {dawn.stdout[-2000:]}{dawn.stderr}")
    # Older versions of RADV lack this extension, which adds no instructions.
    text = re.sub(r".*(maximal_reconvergence|MaximallyReconverges).*", "", dump[0])
    assemble = [str(tools / "bin/spirv-as"), "--target-env", "spv1.4", "-", "-o", "-"]
    module = subprocess.check_output(assemble, input=text.encode())
    uniforms = re.findall(r"(\S+) = OpVariable \S+ Uniform\b", text)
    bindings = re.findall(r"OpDecorate (\S+) Binding (\d+)", text)
    return module, {int(number): name in uniforms for name, number in bindings}
