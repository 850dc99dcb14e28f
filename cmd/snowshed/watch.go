package main

import (
	"os"
	"time"

	"github.com/snowshed/snowshed/internal/yamlconfig"
)

const watchInterval = time.Second

// A fileWatch notices that a path has new content. It reads the path again and
// again, which works on any file system and however the file is replaced: in
// place, by a rename, or by a symbolic link further up, as a ConfigMap is.
type fileWatch struct {
	path string
	// seen is what the last look found, and tried what the last reload did.
	seen, tried string
}

// read returns "" for what cannot be read, which is no valid config either.
func (w *fileWatch) read() string {
	if info, err := os.Stat(w.path); err != nil || !info.Mode().IsRegular() { // a pipe can be read only once
		return ""
	}
	data, _ := yamlconfig.ReadFile(w.path)
	return string(data)
}

// mark is called just before the file is loaded, so that no change falls between the two.
func (w *fileWatch) mark() {
	w.tried = w.read()
	w.seen = w.tried
}

// changed waits until two looks agree, since half of a file can be a valid config too.
func (w *fileWatch) changed() bool {
	before := w.seen
	w.seen = w.read()
	return w.seen == before && w.seen != w.tried
}
