//! A [`Scan`] as a DataFusion table with one ordered partition.
//!
//! The reader runs on a blocking thread, one batch ahead of its consumer, and stops when the stream is dropped.
//! Its errors arrive as `DataFusionError::External`, holding an [`Error`](super::Error).

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

use super::Scan;
use super::prune::Pruning;

/// In the configuration of a task that reads a table, it lets a column of text come as a dictionary with 32-bit keys,
/// where that is how the file holds it. Each batch may differ.
pub(crate) struct TakesPackedText;

#[derive(Clone, Debug)]
pub(super) struct Provider {
    pub(super) scan: Scan,
    pub(super) batch_bytes: usize,
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.scan.schema_with_partition()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(vec![if self.scan.prunes().is_some() { Inexact } else { Unsupported }; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = match projection {
            Some(columns) => Arc::new(self.schema().project(columns)?),
            None => self.schema(),
        };
        self.scan.plan_read();
        let pruning = Pruning::new(session, filters, self.schema(), self.scan.prunes().unwrap_or_default());
        let partition = Arc::new(Partition { provider: self.clone(), schema: Arc::clone(&schema), pruning });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, limit)?))
    }
}

#[derive(Debug)]
struct Partition {
    provider: Provider,
    schema: SchemaRef,
    pruning: Pruning,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStream::builder(Arc::clone(&self.schema), 1);
        let (Provider { scan, batch_bytes }, schema) = (self.provider.clone(), Arc::clone(&self.schema));
        let (sender, mut pruning) = (stream.tx(), self.pruning.clone());
        pruning.leaves_text_packed = task.session_config().get_extension::<TakesPackedText>().is_some();
        stream.spawn_blocking(move || {
            for batch in scan.read(schema, batch_bytes, &pruning) {
                // An error goes down the channel too, so that it arrives after the rows before it.
                let failed = batch.is_err();
                if sender.blocking_send(batch.map_err(|error| DataFusionError::External(error.into()))).is_err()
                    || failed
                {
                    break;
                }
            }
            Ok(())
        });
        stream.build()
    }
}
