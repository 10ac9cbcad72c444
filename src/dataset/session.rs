//! The DataFusion session of a run: one ordered partition, names that mean what they say, and bounded memory.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;

use super::{RunOptions, exact, inference, physical, sql, stage, windows};
use crate::{Error, Result};

/// What plans a run. It takes far longer to make than to copy.
pub(super) fn session() -> SessionState {
    static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
        let mut config = SessionConfig::new().with_target_partitions(1);
        config.options_mut().sql_parser.enable_ident_normalization = false;

        let mut rules = PhysicalOptimizer::new().rules;
        rules.insert(0, Arc::new(physical::KeepOrder));

        let mut session = SessionStateBuilder::new()
            .with_config(config)
            .with_default_features()
            .with_physical_optimizer_rules(rules)
            .with_query_planner(Arc::new(Planner))
            .build();
        session.add_analyzer_rule(Arc::new(windows::Windows));
        session.add_analyzer_rule(Arc::new(exact::Exact));
        let installed = session.register_udaf(Arc::new(exact::correlation())).and_then(|_| sql::install(&mut session));
        installed.expect("a session takes any function");
        session
    });
    let mut session = SESSION.clone();
    session.mark_start_execution();
    session
}

/// What a plan with these inputs runs in. Its operators spill beyond half of the run's memory.
pub(super) fn task(options: &RunOptions, mut inputs: impl Iterator<Item = SchemaRef>) -> Result<Arc<TaskContext>> {
    let (folder, memory) = (options.temporary_folder(), options.memory());
    if options.spill_dir.is_some() {
        let probe = std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
        probe.map_err(|source| Error::Spill { path: folder.clone(), source })?;
    }
    let disk = options.spill_dir.clone().map(|folder| DiskManagerMode::Directories(vec![folder])).unwrap_or_default();
    let disk = DiskManagerBuilder::default().with_mode(disk).with_max_temp_directory_size(u64::MAX);
    let resources = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory / 2)));

    // DataFusion's operators count their batches in rows, and hold several, so they must suit the widest likely row.
    let is_file = |kind: &DataType| kind.is_binary() || matches!(kind, DataType::Struct(_));
    let holds_files = inputs.any(|input| input.fields().iter().any(|field| is_file(field.data_type())));
    let row_bytes = if holds_files { 1 << 20 } else { 2 << 10 };
    let config =
        SessionConfig::new().with_target_partitions(1).with_batch_size((memory / 32 / row_bytes).clamp(1, 8192));
    let task = TaskContext::default().with_session_config(config);
    Ok(Arc::new(task.with_runtime(resources.with_disk_manager_builder(disk).build_arc()?)))
}

/// DataFusion's own planner, taught about models and stages.
#[derive(Debug)]
struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &SessionState,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![
            Arc::new(inference::Planner::new()),
            Arc::new(stage::Planner::new()),
        ])
        .create_physical_plan(plan, session)
        .await
    }
}
