//! Exact nearest neighbours: the query is embedded by the column's own model, and compared with every row.
//!
//! Only rows that beat the worst of the best so far are kept, so memory follows the number of results.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float32Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::{DataType, Field, Float32Type, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::{Vectors, dot, find_column, find_model};
use crate::dataset::frame::is_hidden;
use crate::dataset::physical::{Context, Rows};
use crate::dataset::stage::{Stage, wider_schema};
use crate::dataset::step::Step;
use crate::{Dataset, Embed, Error, ModelOptions, Progress, Result, RunOptions};

/// A search for the rows whose embeddings are nearest to that of a photo, or of a text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// The path or URL of the photo to look for.
    pub image: Option<String>,
    /// The text to look for.
    pub text: Option<String>,
    /// How many rows to give.
    pub top_k: usize,
    /// By default `embedding`, or else the only column that records a model.
    pub embedding_column: Option<String>,
    /// The model that made the embeddings. It is needed only if they do not record it, or if its folder has moved.
    pub model: Option<String>,
    /// How the query is embedded. The prefix goes before `score`.
    pub options: ModelOptions,
}

impl Default for Search {
    fn default() -> Self {
        Self { image: None, text: None, top_k: 10, embedding_column: None, model: None, options: Default::default() }
    }
}

impl Dataset {
    /// The rows nearest to the query, nearest first, with their cosine as `score` and without their embeddings. Ties
    /// keep their order, and rows with no embedding are left out.
    ///
    /// This blocks while it embeds the query. The rows are read when the result is run.
    pub fn search(self, search: &Search, options: &RunOptions) -> Result<Self> {
        if search.top_k == 0 {
            return Err(Error::Invalid("--top-k must be at least 1".into()));
        }
        let schema = self.schema_with(&options.aside())?;
        let field = find_column(&schema, search.embedding_column.as_deref())?;
        let (column, score) = (field.name().clone(), format!("{}score", search.options.prefix));
        if schema.column_with_name(&score).is_some() || is_hidden(&score) {
            return Err(Error::Invalid(format!(
                "the input already has a column \"{score}\", which search would add. Give it a --prefix, such as --prefix new_"
            )));
        }
        let query = search.embed_query(field, options)?;
        Ok(self.then(Step::Nearest(Nearest { column, query, count: search.top_k, score })))
    }
}

impl Search {
    fn embed_query(&self, field: &Field, options: &RunOptions) -> Result<Vec<f32>> {
        let name = Some("query".to_owned());
        let (cell, image_column, text_column) = match (&self.image, &self.text) {
            (Some(path), None) => (path, name, None),
            (None, Some(text)) if !text.trim().is_empty() => (text, None, name),
            _ => return Err(Error::Invalid("give either a photo or a text to search for".into())),
        };
        let files = find_model(field, self.model.as_deref(), options)?;
        let model = Some(files.name().into());
        let one_actor = ModelOptions { actors: Some(1), batch_size: Some(1), ..self.options.clone() };
        let task =
            Embed { model, image_column, text_column, options: ModelOptions { prefix: String::new(), ..one_actor } };

        let folder = options.temporary_folder();
        let journal = tempfile::tempdir_in(&folder).map_err(|source| Error::Spill { path: folder, source })?;
        let aside = RunOptions { journal: Some(journal.path().into()), ..options.aside() };
        options.tell(Progress::Loading);
        let row =
            RecordBatch::try_from_iter([("query", Arc::new(StringArray::from(vec![cell.as_str()])) as ArrayRef)])?;
        let mut rows = Dataset::from_batches(row.schema(), vec![row]).embed(task).stream(&aside)?;
        let batches = rows.by_ref().collect::<Result<Vec<_>>>()?;
        if rows.stats().is_some_and(|stats| stats.cut_off_rows > 0) {
            options
                .tell(Progress::Note("The text is longer than the model reads, so only its start was searched for."));
        }
        let row = concat_batches(&rows.schema(), &batches)?;
        match row.column(2).as_string::<i32>() {
            error if error.is_valid(0) => Err(Error::Invalid(format!("cannot search for it: {}", error.value(0)))),
            _ => Ok(row.column(1).as_list::<i32>().value(0).as_primitive::<Float32Type>().values().to_vec()),
        }
    }
}

/// The step that a search adds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::dataset) struct Nearest {
    column: String,
    /// Of unit length.
    query: Vec<f32>,
    count: usize,
    /// The name of the column that it adds.
    score: String,
}

impl Nearest {
    /// The columns that the result keeps. Hidden ones, such as partitions, mean nothing in the new order.
    fn kept(&self, input: &Schema) -> Vec<usize> {
        let is_kept =
            |&index: &usize| *input.field(index).name() != self.column && !is_hidden(input.field(index).name());
        (0..input.fields().len()).filter(is_kept).collect()
    }

    fn nearest(&self, input: Rows, output: &SchemaRef) -> Result<RecordBatch> {
        let (mut candidates, mut held, mut to_beat) = (Vec::new(), 0, f32::NEG_INFINITY);
        for batch in input {
            let batch = batch?;
            let vectors = Vectors::new(batch.column(batch.schema_ref().index_of(&self.column)?), self.query.len())?;
            let scored = (0..batch.num_rows()).filter_map(|row| {
                let (values, length) = vectors.get(row)?;
                Some((row as u32, (dot(values, &self.query) / length).clamp(-1.0, 1.0)))
            });
            let (rows, scores): (Vec<u32>, Vec<f32>) = scored.filter(|&(_, score)| score > to_beat).unzip();
            if rows.is_empty() {
                continue;
            }
            held += rows.len();
            let scores = std::iter::once(Arc::new(Float32Array::from(scores)) as ArrayRef);
            let (kept, rows) = (batch.project(&self.kept(batch.schema_ref()))?, UInt32Array::from(rows));
            let columns = kept.columns().iter().map(|column| arrow::compute::take(column, &rows, None));
            let columns = columns.chain(scores.map(Ok)).collect::<Result<_, _>>()?;
            candidates.push(RecordBatch::try_new(Arc::clone(output), columns)?);
            if held / 2 >= self.count {
                let best = self.best(&candidates, output)?;
                (held, to_beat) = (self.count, scores_of(&best)[self.count - 1]);
                candidates = vec![best];
            }
        }
        self.best(&candidates, output)
    }

    fn best(&self, candidates: &[RecordBatch], schema: &SchemaRef) -> Result<RecordBatch> {
        let all = concat_batches(schema, candidates)?;
        let (scores, mut order) = (scores_of(&all), Vec::from_iter(0..all.num_rows() as u32));
        order.sort_by(|&a, &b| scores[b as usize].total_cmp(&scores[a as usize]));
        order.truncate(self.count);
        Ok(take_record_batch(&all, &UInt32Array::from(order))?)
    }
}

fn scores_of(batch: &RecordBatch) -> &[f32] {
    batch.column(batch.num_columns() - 1).as_primitive::<Float32Type>().values()
}

impl Stage for Nearest {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        Ok(wider_schema(&input.project(&self.kept(input))?, [Field::new(&self.score, DataType::Float32, false)]))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        Ok(Box::new(std::iter::once(self.nearest(input, &output))))
    }
}
