"""The parts of `OpenTelemetryPlugin`. Only `plugin.py` can be imported without the OpenTelemetry API."""
