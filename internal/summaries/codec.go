package summaries

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
)

const maxUnpacked = 4 << 20

// codec turns values into compressed JSON and back. It keeps its compressor
// and decompressor, which are large.
type codec struct {
	mu     sync.Mutex
	writer *flate.Writer
	reader io.ReadCloser
}

func (c *codec) pack(value any, maxSize int) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var packed bytes.Buffer
	if c.writer == nil {
		c.writer, _ = flate.NewWriter(nil, flate.DefaultCompression) // the level is valid
	}
	c.writer.Reset(&packed)
	if err := json.NewEncoder(c.writer).Encode(value); err != nil {
		return nil, err
	}
	_ = c.writer.Close() // a buffer takes every write
	if packed.Len() > maxSize {
		return nil, fmt.Errorf("%d bytes are too many to share; the most is %d", packed.Len(), maxSize)
	}
	return packed.Bytes(), nil
}

func (c *codec) unpack(packed string, into any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reader == nil {
		c.reader = flate.NewReader(strings.NewReader(""))
	}
	if err := c.reader.(flate.Resetter).Reset(strings.NewReader(packed), nil); err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(c.reader, maxUnpacked)).Decode(into)
}
