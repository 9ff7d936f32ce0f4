"""One module for each document format, each with `convert(data, omissions) -> str`."""
