//! GGUF and safetensors readers and a GGUF writer.
