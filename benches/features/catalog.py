"""Every feature, in the table's order."""

from features.jobs import embeddings, formats, iceberg, photos, prompts, tables, workflows

FEATURES = {
    feature.name: feature
    for group in (photos, prompts, embeddings, formats, iceberg, tables, workflows)
    for feature in group.FEATURES
}
