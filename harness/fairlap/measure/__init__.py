"""Verifies and times one implementation on one workload. It knows no family or experiment."""
