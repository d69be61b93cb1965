// The OpenTelemetry Collector's own OTLP receiver, on the gRPC and HTTP addresses that its two
// arguments give. It prints each span as a line of JSON, until its input ends.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
)

type object = map[string]any

func main() {
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	protocols := object{"grpc": object{"endpoint": os.Args[1]}, "http": object{"endpoint": os.Args[2]}}
	check(confmap.NewFromStringMap(object{"protocols": protocols}).Unmarshal(config))
	printer, err := consumer.NewTraces(printSpans)
	check(err)
	settings := receiver.Settings{
		ID:                component.NewID(factory.Type()),
		TelemetrySettings: componenttest.NewNopTelemetrySettings(),
	}
	server, err := factory.CreateTraces(context.Background(), settings, config, printer)
	check(err)
	check(server.Start(context.Background(), componenttest.NewNopHost()))
	_, err = io.Copy(io.Discard, os.Stdin)
	check(err)
}

func printSpans(_ context.Context, traces ptrace.Traces) error {
	for _, resource := range traces.ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			for _, span := range scope.Spans().All() {
				line := describe(span)
				line["scope"] = scope.Scope().Name()
				line["resource"] = resource.Resource().Attributes().AsRaw()
				// One write for each line, so that the lines of concurrent requests stay whole.
				check(json.NewEncoder(os.Stdout).Encode(line))
			}
		}
	}
	return nil
}

func describe(span ptrace.Span) object {
	links := [][2]string{}
	for _, link := range span.Links().All() {
		links = append(links, [2]string{link.TraceID().String(), link.SpanID().String()})
	}
	events := []any{}
	for _, event := range span.Events().All() {
		events = append(events, []any{event.Name(), event.Attributes().AsRaw()})
	}
	return object{
		"name":           span.Name(),
		"kind":           span.Kind().String(),
		"trace_id":       span.TraceID().String(),
		"span_id":        span.SpanID().String(),
		"parent_id":      span.ParentSpanID().String(),
		"start_ns":       uint64(span.StartTimestamp()),
		"end_ns":         uint64(span.EndTimestamp()),
		"attributes":     span.Attributes().AsRaw(),
		"status":         span.Status().Code().String(),
		"status_message": span.Status().Message(),
		"links":          links,
		"events":         events,
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
