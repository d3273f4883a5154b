//! Describes a model. Where loading stops at the first fault, this notes it and goes on.

mod outline;
mod report;

use std::collections::BTreeMap;

use tokenrail_error::{Code, Error, Result};
use tokenrail_order::Order;
use tokenrail_weights::{Files, Health, Table, Tensor, Verifying};

use crate::blank::HoleFinder;
use crate::checkpoint::{CONFIG, Source};
use crate::json::{Json, missing};
use crate::model::{LoadOptions, Model};
use crate::parts::{GgufParts, open_shard, weight_files};
use crate::text::Text;
pub use outline::Outline;
pub use report::{FileReport, Memory, Report, State, TensorReport, TypeReport};

/// A model whose headers have been read, however damaged or unsupported it is.
#[derive(Default)]
pub struct Inspector {
    report: Report,
    tables: Vec<Table>,
    model: Option<Model>,
    /// The tokenizer and template of a model that can't be opened.
    text: Option<Text>,
    holes: HoleFinder,
}

impl Inspector {
    /// Reads all but the weights' values. It fails only if there is no such model, if its bytes
    /// can't be fetched, or if the options don't suit it.
    pub async fn open(
        files: &mut impl Files,
        source: &Source,
        options: &LoadOptions,
    ) -> Result<Self> {
        let mut this = Self::default();
        match source {
            Source::Gguf(name) => this.read_gguf(files, name).await?,
            Source::Folder => this.read_folder(files).await?,
        }
        this.list_tensors();
        this.model = this.note(Model::open(files, source, options).await)?;
        match &this.model {
            Some(model) => {
                this.report.architecture.complete(model);
                this.report.memory = Some(Memory::of(model.plan()));
            }
            None => this.text = this.note(Text::open(files, source).await)?,
        }
        Ok(this)
    }

    /// What has been found so far.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The tokenizer and the chat template, if they could be read.
    pub fn text(&self) -> Option<&Text> {
        let loaded = self.model.as_ref().map(|model| &**model.text());
        loaded.or(self.text.as_ref())
    }

    /// Reads every value that can be decoded, and holds each file to its checksum if it has one.
    /// `progress` is told the bytes read so far and in all.
    pub async fn check_values(
        &mut self,
        files: &mut impl Files,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        let tables = std::mem::take(&mut self.tables);
        let readable = tables.iter().flat_map(Table::entries);
        let total = readable.filter_map(|(_, tensor)| Some(tensor?.bytes)).sum();
        let (mut done, mut index) = (0, 0);
        for (number, table) in tables.iter().enumerate() {
            let mut files = Verifying::new(files);
            files.begin(table.file()).await?;
            for (_, tensor) in table.entries() {
                if let Some(tensor) = tensor {
                    let report = |read| progress(done + read, total);
                    let health = Health::of(&tensor, &mut files, report).await?;
                    self.add_health(index, &tensor, health, &files);
                    done += tensor.bytes;
                }
                index += 1;
            }
            match files.compare().await? {
                Some(Err(mismatch)) => self.add_damage(mismatch),
                compared => self.report.files[number].verified = compared.is_some(),
            }
        }
        let worst = self.report.tensors.iter().map(|tensor| tensor.health).max();
        if self.report.health != State::Damaged {
            self.report.health = worst.unwrap_or_default();
        }
        Ok(())
    }

    async fn read_gguf(&mut self, files: &mut impl Files, name: &str) -> Result<()> {
        (self.report.source, self.report.format) = (files.describe(name), "gguf");
        let parts = match GgufParts::open(files, name).await {
            Ok(parts) => parts,
            Err(error) if error.code() == Code::ModelNotFound => return Err(error),
            Err(error) => return self.add_table(Err(error)),
        };
        self.report.architecture = Outline::of_gguf(&parts.metadata);
        self.add_table(Ok(parts.first))?;
        if let Some(series) = parts.series {
            for index in 1..series.parts {
                self.add_table(series.open(files, index).await.map(|part| part.table))?;
            }
        }
        Ok(())
    }

    async fn read_folder(&mut self, files: &mut impl Files) -> Result<()> {
        (self.report.source, self.report.format) = (files.describe(""), "safetensors");
        let config = self.note(Json::open(files, CONFIG).await)?;
        let names = weight_files(files).await;
        match &config {
            Some(Some(config)) => self.report.architecture = Outline::of_config(config),
            Some(None) if names.is_err() => return Err(missing(files, CONFIG)),
            _ => {}
        }
        for name in self.note(names)?.unwrap_or_default() {
            self.add_table(open_shard(files, &name).await)?;
        }
        Ok(())
    }

    fn add_table(&mut self, table: Result<Table>) -> Result<()> {
        let faults = match table {
            Ok(table) => {
                let faults = table.faults().collect();
                self.tables.push(table);
                faults
            }
            Err(error) => vec![error],
        };
        for fault in faults {
            if fault.code() != Code::ModelUnsupported {
                self.report.health = State::Damaged;
            }
            self.note::<()>(Err(fault))?;
        }
        Ok(())
    }

    fn list_tensors(&mut self) {
        let report = &mut self.report;
        let mut types = BTreeMap::new();
        for table in &self.tables {
            report.files.push(FileReport {
                name: table.file().to_owned(),
                bytes: table.file_size(),
                verified: false,
            });
            for (listed, tensor) in table.entries() {
                let total: &mut TypeReport = types.entry(&listed.kind).or_default();
                total.kind.clone_from(&listed.kind);
                total.supported = listed.format.is_some();
                total.tensors += 1;
                total.parameters = total.parameters.saturating_add(listed.values());
                total.bytes = (listed.bytes).map(|n| n.saturating_add(total.bytes.unwrap_or(0)));
                report.parameters = report.parameters.saturating_add(listed.values());
                let is_lost = total.supported && tensor.is_none();
                report.tensors.push(TensorReport {
                    name: listed.name.clone(),
                    kind: listed.kind.clone(),
                    shape: listed.shape.clone(),
                    file: table.file().to_owned(),
                    offset: listed.offset,
                    bytes: listed.bytes,
                    health: match is_lost {
                        true => State::Damaged,
                        false => State::Unchecked,
                    },
                    damaged_values: None,
                    largest: None,
                });
            }
        }
        report.types = types.into_values().collect();
        (report.types).order_by_key(|total| std::cmp::Reverse(total.bytes));
    }

    fn add_health(&mut self, index: usize, tensor: &Tensor, health: Health, files: &impl Files) {
        let is_blank = health.largest == 0.0 && health.damaged == 0 && tensor.bytes > 0;
        let is_norm = is_blank && self.model.as_ref().is_some_and(|m| m.is_norm(&tensor.name));
        let hole = (self.holes).finds_hole(is_norm, health.trailing_zeros, tensor.bytes);
        let damage = health.first.or(hole.map(|hole| tensor.locate(files, hole)));
        if is_blank && damage.is_none() {
            let warning = format!("tensor `{}` is all zeros", tensor.name);
            self.report.warnings.push(warning);
        }
        let report = &mut self.report.tensors[index];
        (report.damaged_values, report.largest) = (Some(health.damaged), Some(health.largest));
        report.health = State::Sound;
        if let Some(damage) = damage {
            report.health = State::Damaged;
            self.add_damage(damage);
        }
    }

    /// Reports damage, which the caller may know of from outside the files.
    pub fn add_damage(&mut self, error: Error) {
        self.report.health = State::Damaged;
        self.report.problems.push(error);
    }

    /// Makes a fault of the model's a problem of the report's. Any other error ends the inspection.
    fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        use Code::{ModelInvalid, ModelNotFound, ModelTruncated, ModelUnsupported};
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        let (ModelNotFound | ModelTruncated | ModelInvalid | ModelUnsupported) = error.code()
        else {
            return Err(error);
        };
        if !self.report.problems.contains(&error) {
            self.report.problems.push(error);
        }
        Ok(None)
    }
}
