package berth

import "time"

// Config is a value of the context's config table, and whether it is set.
func Config(name string) (string, bool) { return lookUp(hostConfig, name) }

// Attribute is a field beyond the envelope, such as traceparent or causation-id.
func Attribute(name string) (string, bool) { return lookUp(hostAttribute, name) }

func lookUp(ask func(address, uint32, address), name string) (string, bool) {
	answer := exchange()
	defer endExchange()
	text := write(name)
	ask(text.start, text.length, answer)
	return answer.optionalText()
}

// Source is where an event came from.
type Source struct {
	Context, Handler, Topic string
	Partition               int32
	Offset                  int64
	// Timestamp is zero where the record has none.
	Timestamp           time.Time
	Key                 []byte
	Tombstone, Replayed bool
	MaxAttempts         uint32
}

// Delivery is the current event's source.
func Delivery() Source {
	a := exchange()
	defer endExchange()
	hostCurrent(a)
	source := Source{
		Context:     a.text(),
		Handler:     (a + 8).text(),
		Topic:       (a + 16).text(),
		Partition:   *at[int32](a + 24),
		Offset:      *at[int64](a + 32),
		Key:         (a + 56).optionalBytes(),
		Tombstone:   (a + 68).isSet(),
		Replayed:    (a + 69).isSet(),
		MaxAttempts: *at[uint32](a + 72),
	}
	if (a + 40).isSet() {
		source.Timestamp = time.UnixMilli(*at[int64](a + 48))
	}
	return source
}

// Header is one of a Kafka record's. Its value may be nil, and its name may repeat.
type Header struct {
	Name  string
	Value []byte
}

// Headers are those of the current event's record.
func Headers() []Header {
	answer := exchange()
	defer endExchange()
	hostHeaders(answer)
	return readList(answer, 20, func(a address) Header { return Header{a.text(), (a + 8).optionalBytes()} })
}

//go:wasmimport berth:handler/config@0.1.0 get
func hostConfig(name address, length uint32, answer address)

//go:wasmimport berth:handler/delivery@0.1.0 attribute
func hostAttribute(name address, length uint32, answer address)

//go:wasmimport berth:handler/delivery@0.1.0 current
func hostCurrent(answer address)

//go:wasmimport berth:handler/delivery@0.1.0 headers
func hostHeaders(answer address)
