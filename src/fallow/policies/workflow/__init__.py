"""Workflow policies: which task runs on which node, and how many nodes to hold."""
