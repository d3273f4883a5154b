/** The models that the page suggests. Each is a quantised file, so no more is fetched than is used. */

export interface Preset {
  source: string;
  name: string;
  note: string;
}

export const VISION_PRESET: Preset = {
  source: "ggml-org/SmolVLM-256M-Instruct-GGUF:Q8_0",
  name: "SmolVLM-256M-Instruct",
  note: "279 MB, a model that reads images",
};

export const PRESETS: Preset[] = [
  {
    source: "bartowski/SmolLM2-135M-Instruct-GGUF:Q8_0",
    name: "SmolLM2-135M-Instruct",
    note: "145 MB, quickest",
  },
  {
    source: "ibm-granite/granite-4.0-350m-GGUF:Q8_0",
    name: "granite-4.0-350m",
    note: "378 MB, a good start, trained for tools",
  },
  {
    source: "HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF:Q4_K_M",
    name: "SmolLM2-1.7B-Instruct",
    note: "1.1 GB, knows more",
  },
  VISION_PRESET,
];
