package kube

import "net/http"

// SendOnce wraps a transport, as in rest.Config.Wrap, so that client-go does not repeat a write after a server
// error. When etcd is slow the API server asks for that, though the write may have landed: the copy would then
// meet a conflict, which looks like a write that never happened. A 429 did nothing, and is still repeated.
func SendOnce(next http.RoundTripper) http.RoundTripper { return sendOnce{next} }

type sendOnce struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go reach the transport underneath.
func (s sendOnce) WrappedRoundTripper() http.RoundTripper { return s.next }

func (s sendOnce) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.next.RoundTrip(req)
	if err == nil && req.Method != http.MethodGet && resp.StatusCode >= http.StatusInternalServerError {
		resp.Header.Del("Retry-After")
	}
	return resp, err
}
