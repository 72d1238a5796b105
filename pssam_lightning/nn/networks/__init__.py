"""Built-in networks that are ordinary torch modules. Each has a file in conf/model."""
