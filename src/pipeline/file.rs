//! From a TOML file to steps: fills in its parameters, and finds the code that lies beside it.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::in_step;
use super::step::Settings;
use crate::tasks::read_text;
use crate::{Error, Result, Sql};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    project: String,
    #[serde(default)]
    params: toml::Table,
    steps: toml::Table,
}

/// The project's name, and the steps.
pub(super) fn read(path: &Path, given: &[(String, String)]) -> Result<(String, Settings)> {
    let file = toml::from_str::<File>(&read_text(path, "pipeline")?);
    let mut file = file.map_err(|why| Error::Invalid(format!("{}: {}", path.display(), why.to_string().trim_end())))?;
    for (name, text) in given {
        let value = like(file.params.get(name).ok_or_else(|| no_parameter(name, file.params.keys()))?, text);
        file.params.insert(name.clone(), value.map_err(|why| Error::Invalid(format!("{name}={text}: {why}")))?);
    }
    let (params, mut steps) = (as_settings(file.params)?, as_settings(file.steps)?);
    for (name, step) in &mut steps {
        complete(step, &params, path.parent().unwrap_or(path)).map_err(in_step(name))?;
    }
    Ok((file.project, steps))
}

/// `text` as a value of the type that `default` has.
fn like(default: &toml::Value, text: &str) -> Result<toml::Value, String> {
    match (default, text.parse::<toml::Value>()) {
        (toml::Value::String(_), _) => Ok(text.into()),
        (toml::Value::Float(_), Ok(toml::Value::Integer(whole))) => Ok((whole as f64).into()),
        (_, Ok(value)) if value.same_type(default) => Ok(value),
        _ => Err(format!("give a value like the default, {default}")),
    }
}

fn as_settings(table: toml::Table) -> Result<Settings> {
    fn as_json(value: toml::Value) -> Result<Value> {
        Ok(match value {
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(number) => number.into(),
            toml::Value::Float(number) if number.is_finite() => number.into(),
            toml::Value::Float(number) => return Err(Error::Invalid(format!("{number} is not a finite number"))),
            toml::Value::Boolean(flag) => flag.into(),
            toml::Value::Datetime(time) => time.to_string().into(),
            toml::Value::Array(items) => items.into_iter().map(as_json).collect::<Result<_>>()?,
            toml::Value::Table(table) => as_settings(table)?.into(),
        })
    }
    table.into_iter().map(|(key, value)| Ok((key, as_json(value)?))).collect()
}

fn complete(step: &mut Value, params: &Settings, folder: &Path) -> Result<()> {
    fill("", step, params)?;
    for pointer in ["/python", "/sql_file", "/generate/prompt_file", "/generate/json_schema"] {
        if let Some(Value::String(file)) = step.pointer_mut(pointer)
            && !file.trim_start().starts_with('{')
        {
            *file = folder.join(&*file).to_string_lossy().into();
        }
    }
    let Some(step) = step.as_object_mut() else { return Ok(()) };
    if let Some(file) = step.remove("sql_file") {
        let file = file.as_str().ok_or_else(|| Error::Invalid("sql_file must be a path".into()))?;
        if step.insert("sql".into(), Sql::read_query(file.as_ref())?.into()).is_some() {
            return Err(Error::Invalid("give sql or sql_file, not both".into()));
        }
    }
    if step.contains_key("sql")
        && let Value::Object(own) = step.entry("params").or_insert(Settings::new().into())
    {
        for (name, value) in params {
            own.entry(name).or_insert_with(|| value.clone());
        }
    }
    Ok(())
}

/// Replaces the parameters in the value of `key`. A text that is only a parameter becomes its value, of whatever type.
fn fill(key: &str, value: &mut Value, params: &Settings) -> Result<()> {
    match value {
        // A query fills in its own, and a schema has `$` in its own words.
        Value::String(_) if key == "sql" => {}
        _ if key == "json_schema" && value.as_str().is_none_or(|text| text.contains('{')) => {}
        Value::String(text) => {
            *value = match text.strip_prefix('$').and_then(|name| params.get(name)) {
                Some(whole) => whole.clone(),
                None => spliced(text, params, key == "prompt")?.into(),
            }
        }
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill("", item, params))?,
        Value::Object(table) => {
            let are_users_keys = matches!(key, "params" | "inputs");
            table.iter_mut().try_for_each(|(key, item)| fill(if are_users_keys { "" } else { key }, item, params))?;
        }
        _ => {}
    }
    Ok(())
}

/// `text` with each `$name` and `$(name)` replaced, and `$$` as `$`. In a prompt, a value's braces name no column.
fn spliced(mut text: &str, params: &Settings, is_prompt: bool) -> Result<String> {
    let mut result = String::new();
    while let Some((before, after)) = text.split_once('$') {
        result += before;
        let word = after.split_at(after.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(after.len()));
        let (name, rest) = after.strip_prefix('(').and_then(|inner| inner.split_once(')')).unwrap_or(word);
        if !name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            result.push('$');
            text = after.strip_prefix('$').unwrap_or(after);
            continue;
        }
        let value = params.get(name).ok_or_else(|| no_parameter(name, params.keys()))?;
        let value = value.as_str().map_or_else(|| value.to_string(), String::from);
        result += &if is_prompt { value.replace('{', "{{").replace('}', "}}") } else { value };
        text = rest;
    }
    Ok(result + text)
}

fn no_parameter<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let known = Vec::from_iter(known.map(String::as_str));
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Error::Invalid(format!("no parameter \"{name}\"; [params] has {known}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn filled(mut step: Value) -> Value {
        fill("", &mut step, json!({ "day": "05", "top": 3, "odd": "{x} $day" }).as_object().unwrap()).unwrap();
        step
    }

    #[test]
    fn a_parameter_alone_keeps_its_type_and_in_a_text_is_spliced_once() {
        let step = json!({ "input": "a/$day/$(day)x-$top", "params": { "k": "$top", "sql": ["$odd", "$odd!"] } });
        let expected = json!({ "input": "a/05/05x-3", "params": { "k": 3, "sql": ["{x} $day", "{x} $day!"] } });
        assert_eq!(filled(step), expected);
    }

    #[test]
    fn a_prompt_keeps_its_dollars_and_a_value_in_it_stays_text() {
        let step =
            json!({ "generate": { "prompt": "${amount} $5 $$day $odd $", "json_schema": { "$ref": "#/$defs/a" } } });
        let expected = json!({ "prompt": "${amount} $5 $day {{x}} $day $", "json_schema": { "$ref": "#/$defs/a" } });
        assert_eq!(filled(step)["generate"], expected);
    }
}
