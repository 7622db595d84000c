"""A program that sets up OpenTelemetry in the usual way, and simply exits, gets its spans to an OTLP endpoint."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PROGRAM = """
import sys
import turnlog
from turnlog.plugins import OpenTelemetryPlugin

assert "opentelemetry" not in sys.modules
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

tracers = TracerProvider()
tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sys.argv[1])))
trace.set_tracer_provider(tracers)
store = turnlog.open(":memory:")
OpenTelemetryPlugin(store)
with store.create() as session, session.turn("Hello") as turn, turn.step() as step:
    step.reply(content="Hi.", model="m")
"""


def test_spans_reach_an_otlp_endpoint_at_exit():
    names = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            names.extend(span.name for each in request.resource_spans for span in each.scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1/traces"
        done = subprocess.run([sys.executable, "-c", PROGRAM, url], capture_output=True, text=True, check=False)
        server.shutdown()
    assert (done.stderr, names) == ("", ["chat m", "invoke_agent"])
