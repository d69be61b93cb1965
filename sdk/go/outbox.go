package berth

import (
	"encoding/json"
	"time"
)

// Emit publishes an event if and only if the current one's transaction commits. The payload is
// written as JSON. It returns the new event's id.
func Emit(eventType string, payload any) (string, error) {
	return Draft{Type: eventType, Payload: payload}.Emit()
}

// Schedule is like [Emit], but the event leaves after the delay.
func Schedule(eventType string, payload any, delay time.Duration) (string, error) {
	return Draft{Type: eventType, Payload: payload}.Schedule(delay)
}

// Draft is an event with more than a type and a payload.
type Draft struct {
	Type    string
	Payload any
	// Bytes, unless nil, are sent as they are in place of Payload, for a format that carries any.
	Bytes []byte
	// Key, if empty, is the route's, or else the current event's.
	Key string
	// Version, if 0, is 1.
	Version uint32
	// Attributes are fields of the type's format, or tenant-id and correlation-id in place of the
	// current event's.
	Attributes map[string]string
}

// Emit is as the function [Emit].
func (d Draft) Emit() (string, error) { return d.publish(nil) }

// Schedule is as the function [Schedule].
func (d Draft) Schedule(delay time.Duration) (string, error) { return d.publish(&delay) }

func (d Draft) publish(delay *time.Duration) (string, error) {
	encoded, err := json.Marshal(d.Payload)
	if err != nil {
		return "", err
	}
	if d.Bytes != nil {
		encoded = d.Bytes
	}
	var pairs [][2]string
	for name, value := range d.Attributes {
		pairs = append(pairs, [2]string{name, value})
	}

	answer := exchange()
	defer endExchange()
	eventType, payload, key, attributes := write(d.Type), write(encoded), write(d.Key), writePairs(pairs)
	if delay == nil {
		hostEmit(eventType.start, eventType.length, max(d.Version, 1), payload.start, payload.length,
			flag(d.Key != ""), key.start, key.length, attributes.start, attributes.length, answer)
	} else {
		hostSchedule(eventType.start, eventType.length, max(d.Version, 1), payload.start, payload.length,
			flag(d.Key != ""), key.start, key.length, attributes.start, attributes.length,
			max(delay.Milliseconds(), 0), answer)
	}
	if err := failureOf(answer, 4); err != nil {
		return "", err
	}
	return (answer + 4).text(), nil
}

//go:wasmimport berth:handler/outbox@0.1.0 emit
func hostEmit(eventType address, typeLength, version uint32, payload address, payloadLength uint32,
	hasKey uint32, key address, keyLength uint32, attributes address, count uint32, answer address)

//go:wasmimport berth:handler/outbox@0.1.0 schedule
func hostSchedule(eventType address, typeLength, version uint32, payload address, payloadLength uint32,
	hasKey uint32, key address, keyLength uint32, attributes address, count uint32, delayMs int64, answer address)
