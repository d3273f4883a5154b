//! The ops that a plan is made of. Each file has some related ops: their structs, their
//! [`Operation`]s, and the [`PlanBuilder`](crate::PlanBuilder) methods that add them.

mod attention;
mod copies;
mod experts;
mod linear;
mod normalise;
mod pointwise;
mod recurrent;
mod tables;

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use crate::interpreter::{Rows, Run, combine, dot};
use crate::operands::{Ids, List, Operand};

pub use attention::*;
pub use copies::*;
pub use experts::*;
pub use linear::*;
pub use normalise::*;
pub use pointwise::*;
pub use recurrent::*;
pub use tables::*;

/// All that code which serves every op needs to know of one.
trait Operation {
    const NAME: &str;

    /// Lists what it reads and writes. The CPU back end asks in every step, so it can't allocate.
    fn operands(&self, list: List<'_>);

    /// Lends each buffer once, and any cache or state, to be renamed.
    fn ids_mut<'a>(&'a mut self, ids: &mut Ids<'a>);

    /// The scalar reference: the plainest statement of what it computes.
    async fn run(&self, run: &mut Run<'_>) -> Result<()>;
}

/// Writes [`Operation::ids_mut`] from the fields that are buffers, and then any `cache` or `state`.
macro_rules! ids_mut {
    ($($($buffer:ident).+),+ $(; $kept:ident)?) => {
        fn ids_mut<'a>(&'a mut self, ids: &mut $crate::Ids<'a>) {
            $(ids.buffers.push(&mut self.$($buffer).+);)+
            $(ids.$kept = Some(&mut self.$kept);)?
        }
    };
}
use ids_mut;

// A match and not a trait object, whose table would link the reference into every wasm module.
macro_rules! ops {
    ($($op:ident,)*) => {
        /// One fused operation on every row of a step. The buffers of one op are all different,
        /// and its weights may each have a different format. A *vector* is one `F32` row, padded to
        /// a multiple of [`Weight::COLUMN_MULTIPLE`](crate::Weight::COLUMN_MULTIPLE).
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Op {$(
            #[doc = concat!("See [`", stringify!($op), "`].")]
            $op($op),
        )*}

        impl Op {
            /// A short name for reports and labels.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$op(_) => $op::NAME,)* }
            }

            /// The ids of its storage, to be renamed.
            pub fn ids_mut(&mut self) -> Ids<'_> {
                let mut ids = Ids::default();
                match self { $(Self::$op(op) => op.ids_mut(&mut ids),)* }
                ids
            }

            pub(crate) fn operands(&self, list: List<'_>) {
                match self { $(Self::$op(op) => op.operands(list),)* }
            }

            pub(crate) async fn run(&self, run: &mut Run<'_>) -> Result<()> {
                match self { $(Self::$op(op) => op.run(run).await,)* }
            }
        }
    };
}

ops! {
    Embed,
    AddPosition,
    Normalise,
    Map,
    Gate,
    ClampedGate,
    KeepAdapter,
    Splice,
    Linear,
    LinearAdd,
    GatedLinear,
    Route,
    Experts,
    AddExpertBiases,
    Blend,
    Convolve,
    DeltaRule,
    Scan,
    Rotate,
    RotateAndCache,
    Attention,
    Select,
}
