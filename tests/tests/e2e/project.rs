//! The project keeps its own word: its layers, and the configurations, links and schema in its manual.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use raincheck_tests::prelude::*;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| if path.is_dir() { files(&path, extension) } else { vec![path] };
    paths.flat_map(within).filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn pages() -> Vec<PathBuf> {
    [files(&root().join("docs"), "md"), files(&root().join("examples"), "md"), vec![root().join("README.md")]].concat()
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    check_layers(&root().join("daemon/src"));
    check_layers(&root().join("tui/src"));
}

/// The layers are the groups of `mod` lines in a crate's `lib.rs`, from the top down.
fn check_layers(source: &Path) {
    let lib = fs::read_to_string(source.join("lib.rs")).unwrap();
    let modules = |group| {
        str::lines(group).filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'))
    };
    let layers: Vec<Vec<&str>> = lib.split("\n\n").map(|group| modules(group).collect()).collect();
    assert!(layers.concat().len() > 10);
    for (depth, module) in
        layers.iter().enumerate().flat_map(|(depth, layer)| layer.iter().map(move |module| (depth, module)))
    {
        let allowed = [&layers[depth + 1..].concat()[..], &[module]].concat();
        let path = source.join(module);
        for file in if path.is_dir() { files(&path, "rs") } else { vec![path.with_extension("rs")] } {
            let text = fs::read_to_string(&file).unwrap();
            for after in text.split("crate::").skip(1) {
                let named = match after.strip_prefix('{') {
                    Some(list) => list.split('}').next().unwrap().split(", ").collect(),
                    None => vec![after.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()],
                };
                assert!(named.iter().all(|name| allowed.contains(name)), "{} imports {named:?}", file.display());
            }
            assert!(*module == "store" || !text.contains("sqlx"), "{} has SQL", file.display());
        }
    }
}

#[test]
fn no_files_of_a_module_import_each_other_in_a_ring() {
    let words = |text: &str| -> Vec<String> {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).map(Into::into).collect()
    };
    for parent in files(&root().join("daemon/src"), "rs").into_iter().filter(|path| path.ends_with("mod.rs")) {
        // A name that `mod.rs` imports from a file stands for that file.
        let parent_text = fs::read_to_string(&parent).unwrap();
        let exports: Vec<_> =
            parent_text.split("use ").skip(1).map(|rest| words(rest.split(';').next().unwrap())).collect();
        let file_of = |name: String| {
            exports.iter().find(|export| export.contains(&name)).map_or(name, |export| export[0].clone())
        };
        let imports_of = |path: PathBuf| {
            let text =
                fs::read_to_string(&path).or_else(|_| fs::read_to_string(path.join("mod.rs"))).unwrap_or_default();
            let uses = text.split("#[cfg(test)]").next().unwrap().split("use super::").skip(1);
            let names = uses.flat_map(|rest| words(rest.split(';').next().unwrap().split("::").next().unwrap()));
            (path.file_stem().unwrap().display().to_string(), names.map(file_of).collect::<Vec<_>>())
        };
        let siblings = fs::read_dir(parent.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
        let mut left: BTreeMap<_, _> = siblings.filter(|path| *path != parent).map(imports_of).collect();
        while let Some(lowest) = left.keys().find(|file| left[*file].iter().all(|it| !left.contains_key(it))).cloned() {
            left.remove(&lowest);
        }
        assert!(left.is_empty(), "there is a ring beside {}, among {:?}", parent.display(), left.keys());
    }
}

#[test]
fn every_configuration_in_the_manual_and_the_examples_loads() {
    let check = |path: &Path| raincheckd().args(["check", "--no-secrets", "--config"]).arg(path).output().unwrap();
    let folder = tempfile::tempdir().unwrap();
    // Where a page names a schema or a WSDL file, any will do.
    let wsdl = r#"<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" targetNamespace="urn:example"/>"#;
    let mut paths = [files(&root().join("examples"), "toml"), files(&root().join("packaging"), "toml")].concat();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for (nth, block) in text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).enumerate() {
            for (ending, content) in [(".json", "{}"), (".wsdl", wsdl)] {
                let named = block.split('"').filter(|text| text.ends_with(ending) && !text.contains('/'));
                named.for_each(|name| fs::write(folder.path().join(name), content).unwrap());
            }
            let name = page.strip_prefix(root()).unwrap().display().to_string().replace('/', "-");
            paths.push(folder.path().join(format!("{name}-{nth}.toml")));
            fs::write(paths.last().unwrap(), block).unwrap();
        }
    }
    assert!(paths.len() > 10);
    for checked in paths.iter().map(|path| check(path)) {
        assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{} links to {link}", page.display());
            let anchor = |line: &str| {
                let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
            };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(heading.is_empty() || has_heading(), "{} links to {link}", page.display());
        }
    }
}

#[test]
fn the_published_schema_is_the_one_that_the_types_give() {
    let generated = raincheckd().arg("schema").output().unwrap().stdout;
    let published = fs::read(root().join("docs/raincheck.schema.json")).unwrap();
    assert!(generated == published, "run: cargo run --bin raincheckd -- schema > docs/raincheck.schema.json");
    let validator = jsonschema::validator_for(&serde_json::from_slice(&published).unwrap()).unwrap();
    for example in files(&root().join("examples"), "toml") {
        let mut document: Value = toml::from_str(&fs::read_to_string(&example).unwrap()).unwrap();
        assert_eq!(validator.validate(&document).map_err(|error| error.to_string()), Ok(()), "{}", example.display());
        document["daemon"]["lisen"] = json!("127.0.0.1:1");
        assert!(!validator.is_valid(&document));
    }
}
