//! Holds a back end to the scalar reference.
