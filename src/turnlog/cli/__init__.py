"""The `turnlog` command. Commands parse and print; the logic is in the layers below."""
