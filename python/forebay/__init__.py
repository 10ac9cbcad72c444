"""A batch inference engine: a label, an embedding or an LLM's text for every photo or row."""

from forebay._dataset import Dataset

__all__ = ["Dataset"]
