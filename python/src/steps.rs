//! Builds a dataset from the calls of the package's `Plan`: each is the engine's builder of that name.

use arrow_pyarrow::{FromPyArrow, Table};
use forebay::{Dataset, Expr, Sql};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::function::Mapping;
use crate::values::Arguments;

type Names = Vec<String>;
type Aggregates = Vec<forebay::Aggregate>;

#[pyclass(frozen, name = "Dataset", module = "forebay._native")]
pub(crate) struct PyDataset(pub(crate) Dataset);

#[pymethods]
impl PyDataset {
    #[new]
    fn unpickle(json: &str) -> PyResult<Self> {
        serde_json::from_str(json).map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyType>, (String,))> {
        let json = serde_json::to_string(&self.0).map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok((py.get_type::<Self>(), (json,)))
    }

    fn sorted_by(&self) -> Names {
        self.0.sorted_by().into_iter().map(|key| key.column).collect()
    }
}

/// A model that may look at the column `image`.
#[derive(Deserialize)]
struct OnPhotos {
    task: serde_json::Value,
    keep_image: bool,
}

impl OnPhotos {
    fn apply<T: DeserializeOwned>(self, input: Dataset, step: fn(Dataset, T) -> Dataset) -> PyResult<Dataset> {
        let names_column = ["image_column", "text_column"].iter().any(|name| self.task.get(name).is_some());
        let task = serde_json::from_value(self.task).map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(if names_column { step(input, task) } else { step(input, task).on_image(self.keep_image) })
    }
}

#[pyfunction]
pub(crate) fn step(
    call: &str,
    arguments: &Bound<'_, PyAny>,
    inputs: Vec<PyRef<'_, PyDataset>>,
    payload: &Bound<'_, PyAny>,
) -> PyResult<PyDataset> {
    let arguments = Arguments { call, object: arguments };
    let mut inputs = inputs.iter().map(|input| input.0.clone());
    let mut input = || inputs.next().ok_or_else(|| PyValueError::new_err(format!("{call} lacks an input")));
    Ok(PyDataset(match call {
        "read" => Dataset::read(arguments.parse()?),
        "from_arrow" => {
            let (batches, schema) = Table::from_pyarrow_bound(payload)?.into_inner();
            Dataset::from_batches(schema, batches)
        }
        "sql" => {
            let (query, names): (String, Names) = arguments.parse()?;
            let bind = |sql: Sql, name| input().map(|table| sql.bind(name, table));
            Dataset::sql(names.into_iter().try_fold(Sql::new(query), bind)?)
        }
        "read_iceberg" => Dataset::read_iceberg(arguments.parse()?),
        "materialized" | "search" => payload.cast::<PyDataset>()?.get().0.clone(),

        "select" => input()?.select(arguments.parse::<Names>()?),
        "drop_columns" => input()?.drop_columns(arguments.parse::<Names>()?),
        "rename_columns" => input()?.rename_columns(arguments.parse::<Vec<(String, String)>>()?),
        "with_column" => {
            let (name, value): (String, Expr) = arguments.parse()?;
            input()?.with_column(name, value)
        }
        "filter" => input()?.filter(arguments.parse::<Expr>()?),
        "distinct" => input()?.distinct(arguments.parse::<Names>()?),
        "limit" => input()?.limit(arguments.parse()?),
        "tail" => input()?.tail(arguments.parse()?),
        "sort" => input()?.sort(arguments.parse::<Vec<forebay::SortKey>>()?),
        "shuffle" => input()?.shuffle(arguments.parse()?),
        "shuffle_files" => input()?.shuffle_files(arguments.parse()?),
        "repartition" => input()?.repartition(arguments.parse()?),
        "partition" => input()?.partition(arguments.parse()?),
        "union" => input()?.union(input()?),
        "join" => input()?.join(input()?, arguments.parse()?),
        "melt" => input()?.melt(arguments.parse()?),

        "aggregate" => input()?.aggregate(arguments.parse::<Aggregates>()?),
        "group_by" => {
            let ((keys, drop_nulls), aggregates): ((Names, bool), Aggregates) = arguments.parse()?;
            input()?.group_by(keys).drop_null_keys(drop_nulls).aggregate(aggregates)
        }
        "resample" => {
            let (bins, aggregates): (_, Aggregates) = arguments.parse()?;
            input()?.resample(bins, aggregates)
        }
        "rolling" => {
            let (window, aggregates): (_, Aggregates) = arguments.parse()?;
            input()?.rolling(window, aggregates)
        }
        "cumsum" => input()?.cumsum(arguments.parse::<Names>()?),
        "describe" => input()?.describe(),
        "corr" => input()?.corr(),

        "map" => arguments.parse::<Mapping>()?.apply(input()?, payload)?,

        "classify" => arguments.parse::<OnPhotos>()?.apply(input()?, Dataset::classify)?,
        "embed" => arguments.parse::<OnPhotos>()?.apply(input()?, Dataset::embed)?,
        "generate" => input()?.generate(arguments.parse()?),
        _ => return Err(PyValueError::new_err(format!("there is no step {call:?}"))),
    }))
}
