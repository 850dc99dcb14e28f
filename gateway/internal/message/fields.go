// Package message reads, records and encodes the requests and answers of
// writes, for the stages that store them.
package message

import (
	"encoding/binary"
	"net/http"
	"strconv"
)

// Fields is a list of byte strings, each after its length. JSON would not do:
// it changes a header or a path that is not UTF-8.
type Fields []byte

// Add appends texts.
func (f Fields) Add(texts ...string) Fields {
	for _, text := range texts {
		f = append(binary.AppendUvarint(f, uint64(len(text))), text...)
	}
	return f
}

// AddHeader appends a header as one field.
func (f Fields) AddHeader(h http.Header) Fields {
	var pairs Fields
	for name, values := range h {
		for _, value := range values {
			pairs = pairs.Add(name, value)
		}
	}
	return f.Add(string(pairs))
}

// Next takes off the first field. After the last it returns "".
func (f *Fields) Next() string {
	length, n := binary.Uvarint(*f)
	if n <= 0 || length > uint64(len(*f)-n) {
		*f = nil
		return ""
	}
	text := string((*f)[n : n+int(length)])
	*f = (*f)[n+int(length):]
	return text
}

// NextInt is Next for a number.
func (f *Fields) NextInt() int {
	n, _ := strconv.Atoi(f.Next())
	return n
}

// NextHeader undoes AddHeader.
func (f *Fields) NextHeader() http.Header {
	h := http.Header{}
	for pairs := Fields(f.Next()); len(pairs) > 0; {
		name := pairs.Next()
		h[name] = append(h[name], pairs.Next())
	}
	return h
}
