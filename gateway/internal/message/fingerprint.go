package message

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Fingerprint tells a repeat of r from another request, byte for byte. Stored
// records hold it, so it must not change.
func Fingerprint(r *http.Request, body Body) string {
	content := body.Bytes
	if boundary := boundaryOf(r); boundary != "" { // a client picks a new one each time that it sends a form
		content = bytes.ReplaceAll(content, []byte("--"+boundary), []byte("--"))
	}
	return fingerprint(r, body, r.URL.RawQuery, content)
}

// UnorderedFingerprint is Fingerprint, except that the fields of a query, a form
// or a JSON object may come in any order: a client may build a retry anew from a
// map. Fields of one name keep their order, as do the elements of an array.
func UnorderedFingerprint(r *http.Request, body Body) string {
	content := body.Bytes
	switch boundary := boundaryOf(r); {
	case boundary != "":
		content = sortedParts(string(content), boundary)
	case json.Valid(content):
		content = sortedJSON(content)
	case strings.HasPrefix(strings.ToLower(r.Header.Get("Content-Type")), "application/x-www-form-urlencoded"):
		content = []byte(sortedForm(string(content)))
	}
	return fingerprint(r, body, sortedForm(r.URL.RawQuery), content)
}

func fingerprint(r *http.Request, body Body, query string, content []byte) string {
	what := Fields{}.Add(r.Method, siteOf(r), r.URL.EscapedPath(), query)
	if form := r.MultipartForm; body.Partial && form != nil {
		for _, name := range slices.Sorted(maps.Keys(form.Value)) {
			what = what.Add(name).Add(form.Value[name]...)
		}
		for _, name := range slices.Sorted(maps.Keys(form.File)) {
			for _, file := range form.File[name] {
				what = what.Add(name, file.Filename, strconv.FormatInt(file.Size, 10))
			}
		}
	}
	sum := sha256.New()
	sum.Write(what.Add(""))
	sum.Write(content)
	return string(sum.Sum(nil))
}

// siteOf is the host's name, which may choose a tenant. An address names only an instance.
func siteOf(r *http.Request) string {
	name := (&url.URL{Host: r.Host}).Hostname()
	if _, err := netip.ParseAddr(name); err == nil {
		return ""
	}
	return strings.ToLower(name)
}

func boundaryOf(r *http.Request) string {
	contentType := r.Header.Get("Content-Type")
	if !strings.HasPrefix(contentType, "multipart/") {
		return ""
	}
	_, params, _ := mime.ParseMediaType(contentType)
	return params["boundary"]
}

// maxSorted bounds the fields of a form that are put in order, and so the work that one request can cause.
const maxSorted = 10_000

func sortedForm(form string) string {
	return strings.Join(sortedByName(strings.SplitN(form, "&", maxSorted), "="), "&")
}

// sortedParts names a part by its Content-Disposition up to the file's name, since files of one field are a list.
func sortedParts(form, boundary string) []byte {
	return Fields{}.Add(sortedByName(strings.SplitN(form, "--"+boundary, maxSorted), "\r\n\r\n", "; filename")...)
}

// sortedByName takes a field's name to be what stands before any of ends.
func sortedByName(fields []string, ends ...string) []string {
	type named struct{ name, field string }
	all := make([]named, len(fields))
	for i, field := range fields {
		all[i] = named{field, field}
		for _, end := range ends {
			all[i].name, _, _ = strings.Cut(all[i].name, end)
		}
	}
	slices.SortStableFunc(all, func(a, b named) int { return strings.Compare(a.name, b.name) })
	for i := range all {
		fields[i] = all[i].field
	}
	return fields
}

// sortedJSON takes valid JSON. Numbers stay as they were written: decoding them would make 9007199254740993 equal to its neighbour.
func sortedJSON(text []byte) []byte {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	sorted, _ := json.Marshal(value) // which sorts the members of an object
	return sorted
}
