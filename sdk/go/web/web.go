// Package web makes net/http's default client work in a handler: import _ "berth/web".
package web

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"time"

	"berth"
)

func init() { http.DefaultTransport = Transport{} }

// Transport sends requests through the host, to the origins that the context lists.
type Transport struct{}

// RoundTrip keeps to the deadline of the request's context, which a client's Timeout also sets.
func (Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	outgoing := berth.Request{Method: request.Method, URL: request.URL.String()}
	if request.Body != nil {
		defer request.Body.Close()
		var err error
		if outgoing.Body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	if deadline, ok := request.Context().Deadline(); ok {
		outgoing.Timeout = max(time.Until(deadline), time.Millisecond)
	}
	for name, values := range request.Header {
		for _, value := range values {
			outgoing.Headers = append(outgoing.Headers, [2]string{name, value})
		}
	}

	incoming, err := berth.Send(outgoing)
	if err != nil {
		return nil, err
	}
	header := http.Header{}
	for _, pair := range incoming.Headers {
		header.Add(pair[0], pair[1])
	}
	return &http.Response{
		Status:        fmt.Sprint(incoming.Status, " ", http.StatusText(incoming.Status)),
		StatusCode:    incoming.Status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        header,
		Body:          io.NopCloser(bytes.NewReader(incoming.Body)),
		ContentLength: int64(len(incoming.Body)),
		Request:       request,
	}, nil
}
