package generate

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrForeign means that a file exists, and that this package did not write it.
var ErrForeign = errors.New("was not written by refresher generate")

// File is the place of a generated file, and what it holds now.
type File struct {
	path    string // with symbolic links followed
	current []byte // nil if there is no file
}

// Open reads the file at a path, which need not exist.
func Open(path string) (*File, error) {
	current, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &File{path: path}, nil
	case err != nil:
		return nil, err
	case !bytes.HasPrefix(current, []byte(header)):
		return nil, fmt.Errorf("%s %w", path, ErrForeign)
	}
	path, err = filepath.EvalSymlinks(path)
	return &File{path: path, current: current}, err
}

// Exists reports whether there was a file.
func (f *File) Exists() bool { return f.current != nil }

// Holds reports whether the file has this text. Its lines may end in CRLF, as Git can check them out.
func (f *File) Holds(source []byte) bool {
	return bytes.Equal(bytes.ReplaceAll(f.current, []byte("\r\n"), []byte("\n")), source)
}

// Write replaces the file in one step, and creates its folder if that is missing.
func (f *File) Write(source []byte) error {
	folder := filepath.Dir(f.path)
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	mode := fs.FileMode(0o666)
	if old, err := os.Stat(f.path); err == nil {
		mode = old.Mode().Perm()
	}
	draft := filepath.Join(folder, ".everwarm-"+rand.Text())
	err := os.WriteFile(draft, source, mode)
	if err == nil {
		err = os.Rename(draft, f.path)
	}
	if err != nil {
		_ = os.Remove(draft) // It may not have been created.
	}
	return err
}
