//! A model that cannot be run exactly is refused when it loads, with the name of what is in the way.

use std::fs;
use std::path::Path;

use forebay_models::{BackendKind, Error, Generator, ImageModel};
use serde_json::json;

use crate::fixtures::{DECODERS, edited, in_folder, on_cpu, path};

fn refusal(folder: &Path, for_text: bool) -> Error {
    let (files, runtime) = (in_folder(folder), on_cpu(BackendKind::Tuned));
    let error =
        if for_text { Generator::load(&files, &runtime).err() } else { ImageModel::load(&files, &runtime).err() };
    error.expect("the model is refused")
}

#[test]
fn an_unsupported_architecture_or_setting_is_refused_by_name() {
    for (name, changes, named) in [
        ("llama3", json!({"model_type": "gemma2", "architectures": ["Gemma2ForCausalLM"]}), "Gemma2ForCausalLM"),
        ("llama3", json!({"architectures": ["LlamaForSequenceClassification"]}), "LlamaForSequenceClassification"),
        ("llama3", json!({"rope_scaling": {"type": "dynamic", "factor": 2.0}}), "dynamic"),
        ("qwen3", json!({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0}}), "yarn"),
        ("qwen3", json!({"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"]}), "Qwen3Moe"),
        ("qwen2", json!({"quantization_config": {"quant_method": "awq"}}), "quantization_config"),
        ("mistral", json!({"hidden_act": "gelu"}), "hidden_act"),
        ("llama3", json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        ("vit", json!({"model_type": "swin", "architectures": ["SwinForImageClassification"]}), "Swin"),
        ("vit", json!({"hidden_act": "mish"}), "mish"),
        ("vit", json!({"problem_type": "multi_label_classification"}), "problem_type"),
        ("resnet-basic", json!({"hidden_act": "silu"}), "hidden_act"),
        ("timm-bottleneck", json!({"architecture": "resnet50d"}), "resnet50d"),
        ("timm-basic", json!({"global_pool": "max"}), "global_pool"),
        ("timm-basic", json!({"model_args": {"output_stride": 8}}), "output_stride"),
    ] {
        let error = refusal(edited(name, "config.json", changes).path(), DECODERS.contains(&name));
        assert!(matches!(&error, Error::Unsupported { what, .. } if what.contains(named)), "{named}: {error}");
    }
}

#[test]
fn a_decoding_rule_that_is_not_applied_is_refused_by_name() {
    let copy = edited("qwen3", "generation_config.json", json!({"no_repeat_ngram_size": 3}));
    assert!(refusal(copy.path(), true).to_string().contains("no_repeat_ngram_size"));
}

#[test]
fn a_model_of_the_other_task_is_refused_by_name() {
    assert!(refusal(&path("checkpoints/vit"), true).to_string().contains("ViTForImageClassification"));
    assert!(refusal(&path("checkpoints/qwen3"), false).to_string().contains("Qwen3ForCausalLM"));
}

#[test]
fn weights_that_do_not_fit_the_configuration_name_a_tensor() {
    for (name, changes, tensor) in [
        ("qwen3", json!({"num_hidden_layers": 3}), "model.layers.2."),
        ("llama3", json!({"intermediate_size": 96}), ".mlp."),
        ("timm-basic", json!({"label_names": ["cat", "dog"]}), "fc."),
    ] {
        let error = refusal(edited(name, "config.json", changes).path(), DECODERS.contains(&name));
        assert!(error.to_string().contains(tensor), "{error}");
    }
}

#[test]
fn a_missing_or_truncated_shard_is_an_error() {
    let copy = edited("llama3", "config.json", json!({}));
    let shard = in_folder(copy.path()).weight_files().unwrap().pop().unwrap();
    let bytes = fs::read(&shard).unwrap();
    fs::write(&shard, &bytes[..bytes.len() - 10]).unwrap();
    assert!(refusal(copy.path(), true).to_string().contains("the weights cannot be read"));
    fs::remove_file(&shard).unwrap();
    assert!(refusal(copy.path(), true).to_string().contains(shard.file_name().unwrap().to_str().unwrap()));
}
