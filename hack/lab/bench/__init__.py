"""Measures ballast's console beside k9s, on the lab."""
