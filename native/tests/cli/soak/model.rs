//! A model so narrow that 25,000 tokens take about a second.

use serde_json::{Map, json};

use crate::support::{Scratch, TINY};

const WIDTH: usize = 16;

/// Random weights under the tiny model's tokenizer.
pub fn narrow(context: usize) -> Scratch {
    let model = Scratch::with_copy_of(TINY);
    model.edit_json("config.json", |config| {
        config["max_position_embeddings"] = context.into();
        for (size, value) in [("hidden_size", WIDTH), ("intermediate_size", WIDTH)] {
            config[size] = value.into();
        }
        (config["num_attention_heads"], config["num_key_value_heads"]) = (1.into(), 1.into());
    });
    let mut shapes = vec![
        ("embed_tokens".to_owned(), vec![480, WIDTH]),
        ("norm".to_owned(), vec![WIDTH]),
    ];
    for layer in 0..2 {
        let norms = ["input", "post_attention"].map(|part| (format!("{part}_layernorm"), 1));
        let attention = ["q", "k", "v", "o"].map(|part| (format!("self_attn.{part}_proj"), 2));
        let mlp = ["gate", "up", "down"].map(|part| (format!("mlp.{part}_proj"), 2));
        let parts = norms.into_iter().chain(attention).chain(mlp);
        shapes.extend(
            parts.map(|(part, rank)| (format!("layers.{layer}.{part}"), vec![WIDTH; rank])),
        );
    }

    let (mut rng, mut header, mut data) = (fastrand::Rng::with_seed(1), Map::new(), Vec::new());
    for (name, shape) in shapes {
        let (start, middle) = (data.len(), if shape.len() == 1 { 1.0 } else { 0.0 });
        for _ in 0..shape.iter().product() {
            data.extend((middle + rng.f32() - 0.5).to_le_bytes());
        }
        let tensor = json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, data.len()] });
        header.insert(format!("model.{name}.weight"), tensor);
    }
    let header = serde_json::to_vec(&header).unwrap();
    let length = (header.len() as u64).to_le_bytes();
    model.write("model.safetensors", [&length[..], &header, &data].concat());
    model
}
