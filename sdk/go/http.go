package berth

import "time"

// Request is for [Send]. Package berth/web makes net/http work instead, for some 5 MB more.
type Request struct {
	Method, URL string
	// Headers are pairs of a name and a value.
	Headers [][2]string
	Body    []byte
	// Timeout, if not 0, is for the whole exchange.
	Timeout time.Duration
}

// Response is a whole one. The names of its headers are in lower case.
type Response struct {
	Status  int
	Headers [][2]string
	Body    []byte
}

// Send makes a request to an origin that the context lists. Any status is a response.
func Send(request Request) (Response, error) {
	answer := exchange()
	defer endExchange()
	method, url := write(request.Method), write(request.URL)
	headers, body := writePairs(request.Headers), write(request.Body)
	hostSend(method.start, method.length, url.start, url.length, headers.start, headers.length,
		body.start, body.length, flag(request.Timeout != 0), milliseconds(request.Timeout), answer)
	if err := failureOf(answer, 4); err != nil {
		return Response{}, err
	}
	return Response{
		Status:  int(*at[uint16](answer + 4)),
		Headers: readList(answer+8, 16, func(a address) [2]string { return [2]string{a.text(), (a + 8).text()} }),
		Body:    (answer + 16).bytes(),
	}, nil
}

//go:wasmimport berth:handler/http@0.1.0 send
func hostSend(method address, methodLength uint32, url address, urlLength uint32, headers address, count uint32,
	body address, bodyLength, hasTimeout, timeoutMs uint32, answer address)
