"""Boosted paths of trees, with hinges and lines beside the steps."""
