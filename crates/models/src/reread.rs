//! Reading part of a weight again, after the model has loaded.

use std::ops::Range;

use tokenrail_error::{Code, Result};
use tokenrail_plan::WeightId;
use tokenrail_weights::{Files, RowReader};

use crate::Model;

impl Model {
    /// Gives `take` some rows of a weight in pieces, as [`Self::write_weights`] gave them to the back
    /// end. They come from the files, so they owe nothing to what the back end made of them.
    pub async fn read_rows(
        &self,
        files: &mut impl Files,
        weight: WeightId,
        rows: Range<usize>,
        take: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let found = self
            .bindings
            .iter()
            .find(|binding| binding.weight == weight);
        let Some(binding) = found.filter(|_| rows.end <= self.plan()[weight].rows) else {
            return Err(Code::Internal.error("the model has no such rows"));
        };
        let mut part = binding.tensor.clone();
        let row_bytes = part.format.bytes_for(part.columns()) as u64;
        part.shape = vec![rows.len(), part.columns()];
        part.offset += rows.start as u64 * row_bytes;
        part.bytes = rows.len() as u64 * row_bytes;
        let mut reader =
            RowReader::new(&part, self.plan()[weight].format, 1).checked(self.check_weights);
        while let Some((_, bytes)) = reader.next(files).await? {
            take(bytes);
        }
        Ok(())
    }
}
