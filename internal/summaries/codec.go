package summaries

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

const maxUnpacked = 4 << 20

// pack turns a value into compressed JSON.
func pack(value any, maxSize int) ([]byte, error) {
	var packed bytes.Buffer
	writer, _ := flate.NewWriter(&packed, flate.DefaultCompression) // the level is valid
	if err := json.NewEncoder(writer).Encode(value); err != nil {
		return nil, err
	}
	_ = writer.Close() // a buffer takes every write
	if packed.Len() > maxSize {
		return nil, fmt.Errorf("%d bytes are too many to share; the most is %d", packed.Len(), maxSize)
	}
	return packed.Bytes(), nil
}

func unpack(packed string, into any) error {
	return json.NewDecoder(io.LimitReader(flate.NewReader(strings.NewReader(packed)), maxUnpacked)).Decode(into)
}
