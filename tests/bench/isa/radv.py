"""Compiles SPIR-V for RDNA2 with Mesa's RADV, which can stand in for a card that isn't there."""

import ctypes
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass

# Vulkan's numbers for the kinds of structure.
APPLICATION, INSTANCE, QUEUE, DEVICE, MODULE, STAGE = 0, 1, 2, 3, 16, 18
COMPUTE_PIPELINE, PIPELINE_LAYOUT, SET_LAYOUT = 29, 30, 32
EXECUTABLE_FEATURES, EXECUTABLE, STATISTIC, LISTING = (
    1000269000,
    1000269003,
    1000269004,
    1000269005,
)
ROBUSTNESS_FEATURES = 1000286000

VULKAN_1_3 = 1 << 22 | 3 << 12
COMPUTE_STAGE, KEEP_STATISTICS_AND_LISTINGS = 0x20, 0x40 | 0x80
UNIFORM_BUFFER, STORAGE_BUFFER = 6, 7
# A statistic or a listing has a kind, a pointer, a name and a description before its value.
NAME_AT, VALUE_AT = 16, 528


@dataclass
class Compiled:
    """A kernel's machine code, and the driver's figures for it by name."""

    assembly: str
    statistics: dict[str, int]


class Radv:
    """A device that only compiles."""

    def __init__(self, driver: str) -> None:
        os.environ.update(
            VK_DRIVER_FILES=driver,
            VK_ICD_FILENAMES=driver,
            RADV_FORCE_FAMILY="rembrandt",
            MESA_SHADER_CACHE_DISABLE="true",
        )
        self.vulkan = ctypes.CDLL("libvulkan.so.1")
        self.kept: list[ctypes.Array[ctypes.c_char]] = []
        application = self.info(APPLICATION, "PIPII", 0, 0, 0, 0, VULKAN_1_3)
        instance = self.make(
            "Instance", self.info(INSTANCE, "IPIPIP", 0, application, 0, 0, 0, 0)
        )
        card = self.pack("P", 0)
        self.call(
            self.vulkan.vkEnumeratePhysicalDevices, instance, self.pack("I", 1), card
        )

        # Dawn leaves the bounds of storage buffers to the driver, so they must be checked here too.
        robustness = self.info(ROBUSTNESS_FEATURES, "III", 1, 0, 0)
        features = self.pack("IPI", EXECUTABLE_FEATURES, robustness, 1)
        names = ["VK_KHR_pipeline_executable_properties", "VK_EXT_robustness2"]
        extensions = self.pack("PP", *(self.keep(name.encode()) for name in names))
        queue = self.info(QUEUE, "IIIP", 0, 0, 1, self.pack("f", 1))
        core = self.pack("55I", 1, *[0] * 54)
        device = self.pack(
            "IPIIPIPIPP", DEVICE, features, 0, 1, queue, 0, 0, 2, extensions, core
        )
        self.device = self.make("Device", self.read("P", card), device)

    def compile(self, spirv: bytes, is_uniform: dict[int, bool]) -> Compiled:
        """`is_uniform` has an entry for each binding of set 0."""
        bindings = b"".join(
            struct.pack(
                "IIIIP",
                n,
                UNIFORM_BUFFER if uniform else STORAGE_BUFFER,
                1,
                COMPUTE_STAGE,
                0,
            )
            for n, uniform in is_uniform.items()
        )
        info = self.info(SET_LAYOUT, "IIP", 0, len(is_uniform), self.keep(bindings))
        sets = self.pack("P", self.make("DescriptorSetLayout", self.device, info))
        info = self.info(PIPELINE_LAYOUT, "IIPIP", 0, 1, sets, 0, 0)
        layout = self.make("PipelineLayout", self.device, info)
        info = self.info(MODULE, "INP", 0, len(spirv), self.keep(spirv))
        module = self.make("ShaderModule", self.device, info)
        stage = (STAGE, 0, 0, COMPUTE_STAGE, module, self.keep(b"dawn_entry_point"), 0)
        flags = KEEP_STATISTICS_AND_LISTINGS
        info = self.info(COMPUTE_PIPELINE, "I4xIPIIPPPPPi", flags, *stage, layout, 0, 0)
        pipeline = self.make("ComputePipelines", self.device, 0, 1, info)

        executable = self.info(EXECUTABLE, "PI", pipeline, 0)
        figures = self.query("Statistics", executable, struct.pack("I540x", STATISTIC))
        room = 1 << 24
        texts = [ctypes.create_string_buffer(room) for _ in range(4)]
        blanks = [
            struct.pack("I532xNP", LISTING, room, ctypes.addressof(text))
            for text in texts
        ]
        listings = self.query("InternalRepresentations", executable, *blanks)
        return Compiled(
            ctypes.string_at(self.read("P", listings["Assembly"] + 16)).decode(),
            {name: self.read("Q", value + 8) for name, value in figures.items()},
        )

    def query(self, what: str, executable: int, *blanks: bytes) -> dict[str, int]:
        """Has the driver fill records, and gives the address of each one's value by its name."""
        address = self.vulkan.vkGetDeviceProcAddr
        address.restype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
        function = address(
            ctypes.c_void_p(self.device), f"vkGetPipelineExecutable{what}KHR".encode()
        )
        count = self.pack("I", 0)
        self.call(function, self.device, executable, count, 0)
        found = range(self.read("I", count))
        records = self.keep(b"".join(blanks[index % len(blanks)] for index in found))
        self.call(function, self.device, executable, count, records)
        starts = [records + index * len(blanks[0]) for index in found]
        return {
            ctypes.string_at(start + NAME_AT).decode(): start + VALUE_AT
            for start in starts
        }

    def make(self, what: str, *arguments: int) -> int:
        handle = self.pack("P", 0)
        self.call(self.vulkan[f"vkCreate{what}"], *arguments, 0, handle)
        return self.read("P", handle)

    def call(self, function: Callable[..., int], *arguments: int) -> None:
        if (status := function(*map(ctypes.c_void_p, arguments))) < 0:
            raise SystemExit(f"RADV failed with Vulkan's error {status}")

    def info(self, kind: int, layout: str, *fields: float) -> int:
        """A structure that starts with its kind, and has no extension."""
        return self.pack("IP" + layout, kind, 0, *fields)

    def pack(self, layout: str, *fields: float) -> int:
        return self.keep(struct.pack(layout + "0P", *fields))

    def keep(self, data: bytes) -> int:
        """The address of a copy that ends in a zero, and lives as long as the device."""
        self.kept.append(ctypes.create_string_buffer(data))
        return ctypes.addressof(self.kept[-1])

    def read(self, layout: str, address: int) -> int:
        return int(
            struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))[0]
        )
