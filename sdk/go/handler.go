// Package berth is for writing a berth handler in Go: call [Handle] from an init function.
package berth

import (
	"encoding/json"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	_ "unsafe" // For go:linkname.
)

// Event is one delivery. Key, CorrelationID and TenantID are empty where it has none.
type Event struct {
	ID      string
	Type    string
	Version uint32
	// OccurredAt is RFC 3339, as the publisher wrote it.
	OccurredAt    string
	Payload       json.RawMessage
	Key           string
	CorrelationID string
	TenantID      string
	// Attempt is 1 on the first try.
	Attempt uint32
}

// Decode reads the payload as [json.Unmarshal] does, and none as null. Its error rejects the event
// with BAD_PAYLOAD.
func (e Event) Decode(into any) error {
	if len(e.Payload) == 0 {
		return nil
	}
	if err := json.Unmarshal(e.Payload, into); err != nil {
		return Reject("BAD_PAYLOAD", "%w", err)
	}
	return nil
}

var handler struct {
	name          string
	subscriptions []string
	handle        func(Event) error
}

// Handle makes a function the component's handler. The name is the same in every version.
func Handle(name string, subscriptions []string, handle func(Event) error) {
	if handler.handle != nil {
		panic("berth.Handle was called twice: a component has one handler")
	}
	handler.name, handler.subscriptions, handler.handle = name, subscriptions, handle
}

//go:wasmexport name
func exportName() address {
	answer := exchange()
	defer endExchange()
	putText(answer, handler.name)
	return answer
}

//go:wasmexport subscriptions
func exportSubscriptions() address {
	answer := exchange()
	defer endExchange()
	*at[span](answer) = writeList(handler.subscriptions, 8, putText)
	return answer
}

//go:wasmexport handle
func exportHandle(envelope address) address {
	event := Event{
		ID:         envelope.text(),
		Type:       (envelope + 8).text(),
		Version:    *at[uint32](envelope + 16),
		OccurredAt: (envelope + 20).text(),
		Payload:    (envelope + 28).bytes(),
		Attempt:    *at[uint32](envelope + 72),
	}
	event.Key, _ = (envelope + 36).optionalText()
	event.CorrelationID, _ = (envelope + 48).optionalText()
	event.TenantID, _ = (envelope + 60).optionalText()

	goroutines := runtime.NumGoroutine()
	err := callHandler(event)
	if unfinished := finish(goroutines); err == nil {
		err = unfinished
	}

	answer := exchange()
	defer endExchange()
	*at[uint32](answer) = flag(err != nil)
	if err != nil {
		putFailure(answer+4, err)
	}
	return answer
}

func callHandler(event Event) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			// It may have left a lock held, or a map half changed.
			retire()
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return handler.handle(event)
}

// finish keeps what the handler started within its event. Before it, there were so many goroutines.
func finish(goroutines int) error {
	if runtime.NumGoroutine() == 1 && nextTimer() == math.MaxInt64 {
		return nil
	}
	// Goroutines that can go on do so now, and the scheduler forgets timers that were stopped.
	for range 8 {
		runtime.Gosched()
	}
	if runtime.NumGoroutine() > goroutines {
		retire()
		return Retry("UNFINISHED", "a goroutine was still running when the handler returned: wait for it")
	}
	if nextTimer() != math.MaxInt64 {
		retire()
	}
	return nil
}

// nextTimer is when the earliest timer is due.
//
//go:linkname nextTimer runtime.timeSleepUntil
func nextTimer() int64

//go:wasmimport berth:handler/instance@0.1.0 retire
func retire()
