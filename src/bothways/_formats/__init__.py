"""Readers of what other programs write: model files, networks, tables of data, and draws.

``files`` chooses the reader of a model file or a network file. ``families`` reads the problems that have
data, and ``networks`` has a module for each format of network. ``tables`` reads CSV and its kin, and
``draws`` reads samplers' output. ``errors`` puts the file and the line into every refusal.
"""
