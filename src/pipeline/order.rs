//! Puts each step after those that it reads, and otherwise as they were written.

use super::step::{Role, Step};
use super::{Pipeline, in_step};
use crate::io::artifacts::Kind;
use crate::{Error, Result};

impl Pipeline<'_> {
    /// The steps that are named, or all if none is, with those that they read.
    pub(super) fn order(&self, names: &[String]) -> Result<Vec<&Step>> {
        let index = |name: &String| {
            self.steps.iter().position(|step| step.name == *name).ok_or_else(|| {
                let found = Vec::from_iter(self.steps.iter().map(|step| &*step.name));
                Error::Invalid(format!("no step \"{name}\"; found {}", found.join(", ")))
            })
        };
        let mut order = Vec::new();
        for step in names.iter().map(index).chain((0..self.steps.len()).filter(|_| names.is_empty()).map(Ok)) {
            self.visit(step?, &mut Vec::new(), &mut order)?;
        }
        Ok(order.into_iter().map(|index| &self.steps[index]).collect())
    }

    /// `readers` are the steps that wait for this one, each for the next.
    fn visit(&self, index: usize, readers: &mut Vec<usize>, order: &mut Vec<usize>) -> Result<()> {
        let step = &self.steps[index];
        if let Some(start) = readers.iter().position(|&reader| reader == index) {
            let circle = Vec::from_iter(readers[start..].iter().chain([&index]).map(|&index| &*self.steps[index].name));
            let circle = circle.join(", which reads ");
            let advice = format!("If you mean a path, write ./{}.", step.name);
            return Err(Error::Invalid(format!("no step can wait for itself, as does {circle}. {advice}")));
        }
        if !order.contains(&index) {
            readers.push(index);
            for earlier in self.read_by(step).map_err(in_step(&step.name))? {
                self.visit(earlier, readers, order)?;
            }
            readers.pop();
            order.push(index);
        }
        Ok(())
    }

    /// The steps whose outputs `step` reads. It refuses one that is read as what it is not.
    fn read_by(&self, step: &Step) -> Result<Vec<usize>> {
        let mut steps = Vec::new();
        for (name, role) in &step.needs {
            let Some((output, index)) = self.output(name, *role)? else { continue };
            let refusal = match role {
                Role::Rows if output.kind != Kind::Table => format!("{name} is {}, not a table", output.kind),
                Role::Model if output.kind != Kind::Model => format!("{name} is {}, not a model", output.kind),
                // The address could lead to another run's version by the time that the query reads it.
                Role::FixedPath | Role::FixedModel => format!(
                    "{name} is an output of this pipeline. A query reads such a table by its name alone, and such a \
                     model needs a classify step."
                ),
                _ => {
                    steps.push(*index);
                    continue;
                }
            };
            return Err(Error::Invalid(refusal));
        }
        Ok(steps)
    }
}
