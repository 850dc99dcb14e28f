package echov4

import (
	"errors"
	"net/http"
	"reflect"

	"github.com/labstack/echo/v4"
)

// Echo's Recover ends a panic by calling c.Error and returning nil. If the
// response has begun, c.Error writes nothing, so with Recover mounted inside the
// gateway half of a body would look whole, and be stored. This file notices that call.

// watchRecover calls next, and also returns an error that middleware inside it handled after the response had begun.
func watchRecover(c echo.Context, next echo.HandlerFunc) (recovered, err error) {
	if !canReplace(c) {
		return watchResponse(c, next)
	}
	watched := &errorWatcher{Context: c}
	err = next(watched)
	return watched.late, err
}

// canReplace reports whether next can be given another context. Echo's router
// cannot, and nor can code that expects the application's own type.
func canReplace(c echo.Context) bool {
	plain := c.Echo().AcquireContext()
	defer c.Echo().ReleaseContext(plain)
	return c.Path() != "" && reflect.TypeOf(c) == reflect.TypeOf(plain)
}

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

var errAfterBegun = errors.New("an error was handled after the response had begun")

// watchResponse marks the handler's Response as not committed after each write,
// so that Echo's error handler tries to write its status, which gives it away.
func watchResponse(c echo.Context, next echo.HandlerFunc) (recovered, err error) {
	res, first := c.Response(), 0
	res.Before(func() {
		if first != 0 && res.Status != first && res.Status >= http.StatusBadRequest {
			recovered = errAfterBegun
		}
	})
	res.After(func() {
		if first == 0 {
			first = res.Status
		}
		res.Committed = false
	})
	err = next(c)
	res.Committed = res.Committed || first != 0
	return recovered, err
}
