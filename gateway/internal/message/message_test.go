package message

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func post(body string, header ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return r
}

func TestKey(t *testing.T) {
	for sent, want := range map[string]string{
		`k1`: "k1", `"k1"`: "k1", ` "a\"b" `: `a"b`, `"`: `"`, strings.Repeat("k", 255): strings.Repeat("k", 255),
		``: "", `""`: "", "é": "", strings.Repeat("k", 256): "",
	} {
		if key, err := Key(post("", KeyHeader, sent)); key != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q, %v", sent, key, err)
		}
	}
	if _, err := Key(post("", KeyHeader, "a", KeyHeader, "b")); err == nil {
		t.Error("two keys were taken")
	}
}

func TestCredentials(t *testing.T) {
	all, named := Credentials{}, Credentials{Headers: []string{"X-User"}, Cookies: []string{"sid"}}
	for _, c := range []struct {
		Credentials
		name, one, other string
		same             bool
	}{
		{all, "Authorization", "ann", "bob", false},
		{all, "Cookie", "a=1; b=2", "b=2;a=1", true},
		{all, "Cookie", "a=1; a=2", "a=2; a=1", false},
		{all, "X-User", "ann", "bob", true},
		{named, "X-User", "ann", "bob", false},
		{named, "Cookie", "sid=1; seen=1", "sid=1; seen=2", true},
		{named, "Cookie", `x=1,SID={"a"}`, `x=1,SID={"b"}`, false},
	} {
		if same := c.Of(post("", c.name, c.one)) == c.Of(post("", c.name, c.other)); same != c.same {
			t.Errorf("%s: %q and %q are the same caller: %t", c.name, c.one, c.other, same)
		}
	}
}

func TestAFormKeepsItsFingerprintUnderANewBoundary(t *testing.T) {
	of := func(value string) string {
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		if err := errors.Join(form.WriteField("item", value), form.Close()); err != nil {
			t.Fatal(err)
		}
		return Fingerprint(post("", "Content-Type", form.FormDataContentType()), Body{Bytes: body.Bytes()})
	}
	if first := of("skis"); first != of("skis") || first == of("boots") {
		t.Error("the fingerprint does not follow the form's content")
	}
}

func TestReadingABody(t *testing.T) {
	var buffers Buffers
	read := func(r *http.Request) (Body, error) {
		return buffers.Read(httptest.NewRecorder(), r, "ann", 100_000, time.Second)
	}
	for _, size := range []int{0, 1, smallBody, 100_000, 100_001} {
		for _, length := range []int64{int64(size), -1} {
			r := post(strings.Repeat("x", size))
			r.ContentLength = length
			body, err := read(r)
			again, _ := io.ReadAll(r.Body)
			if size > 100_000 && !errors.Is(err, ErrTooLarge) || size <= 100_000 && (len(body.Bytes) != size || len(again) != size || body.Partial) {
				t.Errorf("%d bytes, announced as %d: read %d, %v", size, length, len(body.Bytes), err)
			}
			buffers.Release(&body)
		}
	}
	if buffers.total != 0 || len(buffers.byCaller) != 0 {
		t.Errorf("%d bytes are still counted", buffers.total)
	}

	parsed, consumed, broken := post("a=1", "Content-Type", "application/x-www-form-urlencoded"), post("text"), post("text")
	parsed.FormValue("a")
	_, _ = consumed.Body.Read(make([]byte, 1))
	broken.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	if body, _ := read(parsed); string(body.Bytes) != "a=1" || body.Partial {
		t.Errorf("a form that middleware has parsed: %+v", body)
	}
	if body, _ := read(consumed); !body.Partial {
		t.Error("a body that middleware has begun to read passes for whole")
	}
	if _, err := read(broken); !errors.Is(err, ErrBroken) {
		t.Errorf("a body that breaks off: %v", err)
	}
}

func TestOneCallerCannotPinAllBuffers(t *testing.T) {
	var buffers Buffers
	ann, bob := &Body{caller: "ann"}, &Body{caller: "bob"}
	for buffers.charge(ann, 1<<20) {
	}
	if ann.charged != MaxBuffered/2 || !buffers.charge(bob, 1<<20) {
		t.Errorf("one caller has %d MiB, and another %d", ann.charged>>20, bob.charged>>20)
	}
}

func TestRecorder(t *testing.T) {
	client := httptest.NewRecorder()
	client.Header().Set("X-Request-Id", "1")
	client.Header().Set("Set-Cookie", "csrf=1")
	w := NewRecorder(client, 5)
	w.Header().Add("Set-Cookie", "cart=\xff")
	w.Header().Set("Content-Length", "5")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, "12345")
	want := Answer{http.StatusCreated, http.Header{"Set-Cookie": {"cart=\xff"}}, []byte("12345")}
	if got := DecodeAnswer(w.Answer(true).Encode()); !reflect.DeepEqual(got, want) || client.Body.Len() > 0 {
		t.Errorf("kept %+v, and sent %q", got, client.Body)
	}

	fmt.Fprint(w, "6")
	if got := w.Answer(true); len(got.Body) > 0 || got.Header.Get(OmittedHeader) == "" || client.Code != http.StatusCreated || client.Body.String() != "123456" {
		t.Errorf("over the limit it kept %+v, and sent %d %q", got, client.Code, client.Body)
	}
}
