package httpx

import "testing"

func TestIsSafe(t *testing.T) {
	for method, want := range map[string]bool{
		"GET": true, "HEAD": true, "OPTIONS": true, "TRACE": true,
		"POST": false, "PUT": false, "DELETE": false, "PATCH": false, "CONNECT": false, "get": false, "": false,
	} {
		if IsSafe(method) != want {
			t.Errorf("IsSafe(%q) is %t", method, !want)
		}
	}
}

func TestIsInterim(t *testing.T) {
	for status, want := range map[int]bool{100: true, 101: false, 102: true, 103: true, 200: false, 500: false} {
		if IsInterim(status) != want {
			t.Errorf("IsInterim(%d) is %t", status, !want)
		}
	}
}
