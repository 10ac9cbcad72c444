//! Rules out files and row groups in which no row can meet a query's conditions.
//!
//! The conditions are still applied to the rows that are read, so whatever is in doubt is kept.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::PhysicalExpr;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::SortOrder;
use parquet::file::metadata::RowGroupMetaData;

use super::hive;
use super::listing::{InputFile, Listing};

/// The default has no conditions.
#[derive(Clone, Debug, Default)]
pub(super) struct Pruning {
    /// The conditions on nothing but the columns that folders give, and those columns.
    partitions: Option<(Arc<dyn PhysicalExpr>, SchemaRef)>,
    statistics: Option<Arc<PruningPredicate>>,
    /// The places in the whole table of the only rows that are wanted.
    pub(super) rows: Option<Range<u64>>,
    /// Whether the query [takes](super::TakesPackedText) text in its dictionary, to unpack only the rows that it keeps.
    pub(super) leaves_text_packed: bool,
}

impl Pruning {
    /// `partitioned` are those of the table's columns that folders give.
    pub(super) fn new(session: &dyn Session, filters: &[Expr], table: SchemaRef, partitioned: &[Field]) -> Self {
        let plan = |schema: &SchemaRef, suits: &dyn Fn(&Expr) -> bool| {
            let condition =
                conjunction(filters.iter().filter(|filter| !filter.is_volatile() && suits(filter)).cloned())?;
            session.create_physical_expr(condition, &DFSchema::try_from(Arc::clone(schema)).ok()?).ok()
        };
        let folders = Arc::new(Schema::new(partitioned.to_vec()));
        let in_folders =
            |filter: &Expr| filter.column_refs().iter().all(|column| folders.index_of(&column.name).is_ok());
        let statistics =
            plan(&table, &keeps_order).and_then(|condition| PruningPredicate::try_new(condition, table).ok());
        Self {
            partitions: plan(&folders, &in_folders).map(|condition| (condition, Arc::clone(&folders))),
            statistics: statistics.filter(|predicate| !predicate.always_true()).map(Arc::new),
            ..Self::default()
        }
    }

    /// It has no conditions, since the rows that they left out could not be counted.
    pub(super) fn to_rows(rows: Range<u64>) -> Self {
        Self { rows: Some(rows), ..Self::default() }
    }

    /// The files whose folders do not rule them out.
    pub(super) fn files(&self, listing: &Listing) -> Listing {
        let Some((condition, columns)) = self.partitions.clone() else { return listing.clone() };
        let holds = move |file: &InputFile| {
            let values = columns.fields().iter().map(|field| hive::column(file, field, 1).ok());
            let row = RecordBatch::try_new(Arc::clone(&columns), values.collect::<Option<_>>()?).ok()?;
            let verdict = condition.evaluate(&row).ok()?.into_array(1).ok()?;
            Some(verdict.as_boolean_opt()?.true_count() == 1)
        };
        listing.only(move |file| holds(file).unwrap_or(true))
    }

    /// For each row group of a Parquet file, whether its statistics leave it in.
    pub(super) fn groups(&self, footer: &ArrowReaderMetadata) -> Vec<bool> {
        let kept = self
            .statistics
            .as_ref()
            .and_then(|predicate| predicate.prune(&Groups { footer, table: predicate.schema() }).ok());
        kept.unwrap_or_else(|| vec![true; footer.metadata().num_row_groups()])
    }
}

/// False if the condition has a cast that does not take the least and greatest values to the least and greatest.
fn keeps_order(condition: &Expr) -> bool {
    let scrambles = |expression: &Expr| {
        let to = match expression {
            Expr::Cast(cast) => cast.field.data_type(),
            Expr::TryCast(cast) => cast.field.data_type(),
            _ => return Ok(false),
        };
        Ok(!(to.is_numeric()
            || to.is_string()
            || matches!(to, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))))
    };
    condition.exists(scrambles).is_ok_and(|found| !found)
}

struct Groups<'a> {
    footer: &'a ArrowReaderMetadata,
    table: &'a Schema,
}

impl Groups<'_> {
    fn all(&self) -> &[RowGroupMetaData] {
        self.footer.metadata().row_groups()
    }

    /// The statistics of a column that the file has, in the table's own type.
    fn of(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let (stored, wanted) = (self.footer.schema(), self.table.field_with_name(&column.name).ok()?);
        let converter = StatisticsConverter::try_new(&column.name, stored, self.footer.parquet_schema()).ok()?;
        let suits =
            hive::plain(converter.arrow_field().data_type()) == wanted.data_type() && !wanted.data_type().is_nested();
        suits.then(|| converter.with_missing_null_counts_as_zero(false))
    }

    /// The same, if its bounds can be trusted. They leave out NaN, and early writers ordered all bytes as signed.
    fn bounded(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let converter =
            self.of(column).filter(|converter| !hive::plain(converter.arrow_field().data_type()).is_floating())?;
        let leaf = converter.parquet_column_index()?;
        let is_early = |group: &RowGroupMetaData| {
            group.column(leaf).statistics().is_some_and(|found| found.is_min_max_deprecated())
        };
        let descriptor = self.footer.parquet_schema().column(leaf);
        let plainly_signed = descriptor.sort_order() == SortOrder::SIGNED && descriptor.type_length() <= 0;
        (plainly_signed || !self.all().iter().any(is_early)).then_some(converter)
    }
}

impl PruningStatistics for Groups<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounded(column)?.row_group_mins(self.all()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounded(column)?.row_group_maxes(self.all()).ok()
    }

    fn num_containers(&self) -> usize {
        self.all().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.of(column)?.row_group_null_counts(self.all()).ok().map(|counts| Arc::new(counts) as ArrayRef)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.all().iter().map(|group| group.num_rows().unsigned_abs()))))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
