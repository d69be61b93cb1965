package berth

import (
	"sync"
	"unsafe"
)

// What crosses to or from the host lies in an arena that Go's collector knows nothing of. The
// collector reads the clock, and a call to the host from inside cabi_realloc is a trap.
//
// Offsets in this package are those of the component model's canonical ABI for handler.wit.
var arena struct {
	sync.Mutex
	start, next, end address
	// Until then, cabi_realloc serves the WASI adapter, which keeps what it gets.
	isOpen bool
}

const pageBytes = 64 << 10

func init() { arena.isOpen = true }

//go:linkname sbrk runtime.sbrk
func sbrk(bytes uintptr) unsafe.Pointer

//go:wasmexport cabi_realloc
//go:nosplit
func reallocate(_, _, _, bytes uint32) address {
	if !arena.isOpen {
		return address(uintptr(sbrk(uintptr(bytes))))
	}
	return allocate(bytes)
}

//go:nosplit
func allocate(bytes uint32) address {
	size := address(bytes+7) &^ 7
	if arena.start == 0 || size > arena.end-arena.next {
		room := max(2*(arena.end-arena.start), size, pageBytes)
		arena.start = address(uintptr(sbrk(uintptr(room))))
		arena.next, arena.end = arena.start, arena.start+room
	}
	arena.next += size
	return arena.next - size
}

// exchange starts a call to the host, and returns room for its answer. Defer endExchange.
func exchange() address {
	arena.Lock()
	arena.next = arena.start
	return allocate(80)
}

func endExchange() { arena.Unlock() }

type address uint32

func at[T any](a address) *T { return (*T)(unsafe.Add(nil, a)) }

func (a address) isSet() bool { return *at[uint8](a) != 0 }

// view is the list of bytes whose pointer and length are at a.
func (a address) view() []byte { return unsafe.Slice(at[byte](*at[address](a)), *at[uint32](a + 4)) }

func (a address) bytes() []byte { return append([]byte{}, a.view()...) }

func (a address) text() string { return string(a.view()) }

func (a address) optionalText() (string, bool) {
	if !a.isSet() {
		return "", false
	}
	return (a + 4).text(), true
}

func (a address) optionalBytes() []byte {
	if !a.isSet() {
		return nil
	}
	return (a + 4).bytes()
}

func readList[T any](a, stride address, read func(address) T) []T {
	items := make([]T, *at[uint32](a + 4))
	for index := range items {
		items[index] = read(*at[address](a) + address(index)*stride)
	}
	return items
}

// span is a string or a list in the arena.
type span struct {
	start  address
	length uint32
}

func write[T string | []byte](data T) span {
	start := allocate(uint32(len(data)))
	copy(unsafe.Slice(at[byte](start), len(data)), data)
	return span{start, uint32(len(data))}
}

func writeList[T any](items []T, stride address, put func(address, T)) span {
	start := allocate(uint32(len(items)) * uint32(stride))
	for index, item := range items {
		put(start+address(index)*stride, item)
	}
	return span{start, uint32(len(items))}
}

func putText(a address, text string) { *at[span](a) = write(text) }

func writePairs(pairs [][2]string) span {
	return writeList(pairs, 16, func(a address, pair [2]string) {
		putText(a, pair[0])
		putText(a+8, pair[1])
	})
}

func flag(isSet bool) uint32 {
	if isSet {
		return 1
	}
	return 0
}
