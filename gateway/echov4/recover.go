package echov4

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/labstack/echo/v4"
)

// watchRecover calls next, and also returns an error that middleware inside it
// handled after the response had begun. Echo's Recover does that with a panic:
// it logs it, calls c.Error, which writes nothing, and returns nil. The half
// of a body would then look whole.
func watchRecover(c echo.Context, next echo.HandlerFunc) (recovered, err error) {
	// Echo's router, and code that expects the application's own type, cannot take another context.
	if t := reflect.TypeOf(c); c.Path() != "" && t.Kind() == reflect.Pointer && t.Elem().PkgPath() == echoPackage {
		watched := &errorWatcher{Context: c}
		err = next(watched)
		return watched.late, err
	}
	watched := &logWatcher{Logger: c.Logger(), c: c}
	defer c.SetLogger(watched.Logger)
	c.SetLogger(watched)
	err = next(c)
	return watched.late, err
}

var echoPackage = reflect.TypeFor[echo.Echo]().PkgPath()

type errorWatcher struct {
	echo.Context
	late error
}

func (w *errorWatcher) Error(err error) {
	if w.Response().Committed {
		w.late = err
	}
	w.Context.Error(err)
}

type logWatcher struct {
	echo.Logger
	c    echo.Context
	late error
}

func (w *logWatcher) note(args []any) {
	if line, _, _ := strings.Cut(fmt.Sprint(args...), "\n"); strings.HasPrefix(line, "[PANIC RECOVER]") && w.c.Response().Committed {
		w.late = errors.New(line)
	}
}

func (w *logWatcher) Print(args ...any) { w.note(args); w.Logger.Print(args...) }
func (w *logWatcher) Debug(args ...any) { w.note(args); w.Logger.Debug(args...) }
func (w *logWatcher) Info(args ...any)  { w.note(args); w.Logger.Info(args...) }
func (w *logWatcher) Warn(args ...any)  { w.note(args); w.Logger.Warn(args...) }
func (w *logWatcher) Error(args ...any) { w.note(args); w.Logger.Error(args...) }
