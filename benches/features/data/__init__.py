"""Seeded, made-up inputs. They are for measuring only: tune on other data."""
