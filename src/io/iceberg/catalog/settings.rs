//! A catalog's settings: the caller's, over those that PyIceberg would find in its file and variables.

use std::path::PathBuf;
use std::{env, fs};

use iceberg::Result;
use yaml_rust2::{Yaml, YamlLoader};

use crate::io::iceberg::{IcebergTable, invalid};
pub(super) use crate::io::store::Properties;

const FILE_NAME: &str = ".pyiceberg.yaml";

/// The catalog's name, if it has one, and its properties. The default catalog's are used only if the caller points
/// nowhere else, so that its token never goes to another host.
pub(super) fn gather(table: &IcebergTable) -> Result<(Option<String>, Properties)> {
    let mut properties = Properties::new();
    let mut name = table.catalog_name.clone();
    if name.is_some() || (table.location.is_none() && !table.catalog_properties.contains_key("uri")) {
        let file = read_file()?;
        let default = env::var("PYICEBERG_DEFAULT_CATALOG").ok().or_else(|| text(&file["default-catalog"]));
        let name = name.get_or_insert_with(|| default.unwrap_or_else(|| "default".into()));
        properties = configured(
            name,
            &file,
            env::vars_os().filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?))),
        );
    }
    properties.extend(table.catalog_properties.clone());
    Ok((name, properties))
}

fn read_file() -> Result<Yaml> {
    let folders = [env::var_os("PYICEBERG_HOME").map(PathBuf::from), dirs::home_dir(), Some(".".into())];
    let Some(path) = folders.into_iter().flatten().map(|folder| folder.join(FILE_NAME)).find(|path| path.is_file())
    else {
        return Ok(Yaml::Null);
    };
    let unreadable = || invalid(format!("cannot read {}", path.display()));
    let content = fs::read_to_string(&path).map_err(|error| unreadable().with_source(error))?;
    let documents = YamlLoader::load_from_str(content.trim_start_matches('\u{feff}'));
    Ok(documents.map_err(|error| unreadable().with_source(error))?.into_iter().next().unwrap_or(Yaml::Null))
}

fn configured(name: &str, file: &Yaml, variables: impl Iterator<Item = (String, String)>) -> Properties {
    let entries = file["catalog"][name].as_hash().into_iter().flatten();
    let from_file = entries.filter_map(|(key, value)| Some((text(key)?, text(value)?)));
    // PYICEBERG_CATALOG__PROD__S3__ACCESS_KEY_ID is `s3.access-key-id` of the catalog `prod`.
    let prefix = format!("pyiceberg_catalog__{}__", name.to_lowercase().replace('-', "_"));
    let from_variables = variables.filter_map(|(key, value)| {
        Some((key.to_lowercase().strip_prefix(&prefix)?.replace("__", ".").replace('_', "-"), value))
    });
    from_file.chain(from_variables).collect()
}

fn text(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// A switch, as YAML or Python spells it.
pub(super) fn flag(properties: &Properties, key: &str) -> Option<bool> {
    properties.get(key).map(|value| value.eq_ignore_ascii_case("true"))
}
