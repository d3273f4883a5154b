//! Weight block formats: layout, decoding and encoding.
