package released

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
)

var publicPackages = []string{
	"breaker", "gateway", "gateway/admin", "gateway/echov4", "gateway/echov5", "gateway/gatewaytest",
	"limiter", "queue", "redislink", "responsecache",
}

func TestTheExportedAPIIsKept(t *testing.T) {
	args := []string{"list", "-export", "-f", "{{.ImportPath}}\t{{.Export}}"}
	for _, name := range publicPackages {
		args = append(args, module+"/"+name)
	}
	exportData := map[string]string{}
	for line := range strings.Lines(run(t, "go", args...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "\t")
		exportData[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportData[path]) })
	api := listing{names: map[*types.TypeName]string{}}
	var objects []types.Object
	for _, name := range publicPackages {
		pkg, err := compiled.Import(module + "/" + name)
		must(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				objects = append(objects, object)
				api.learnAlias(object)
			}
		}
	}
	for _, object := range objects {
		api.object(object)
	}
	keeps(t, "api.txt", api.lines)
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, &stderr)
	}
	return string(out)
}

// A listing has one line for each thing that a program can rely on.
type listing struct {
	lines []string
	// names holds the public alias of each type that is declared in an internal package.
	names map[*types.TypeName]string
}

func (l *listing) learnAlias(object types.Object) {
	if _, isType := object.(*types.TypeName); !isType {
		return
	}
	named, ok := types.Unalias(object.Type()).(*types.Named)
	if ok && named.Obj().Pkg() != nil && strings.Contains(named.Obj().Pkg().Path(), "/internal/") {
		l.names[named.Obj()] = qualified(object)
	}
}

func packageName(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), module+"/") }

func qualified(object types.Object) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	return packageName(object.Pkg()) + "." + object.Name()
}

func (l *listing) add(format string, args ...any) {
	l.lines = append(l.lines, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (l *listing) object(object types.Object) {
	name := qualified(object)
	switch object := object.(type) {
	case *types.Const:
		l.add("%s const %s = %s", name, l.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		l.add("%s var %s", name, l.spell(object.Type()))
	case *types.Func:
		l.add("%s %s", name, l.spell(object.Type()))
	case *types.TypeName:
		l.declared(name, types.Unalias(object.Type()))
	}
}

func (l *listing) declared(name string, typ types.Type) {
	if spelled := l.spell(typ); spelled != name {
		l.add("%s is %s", name, spelled)
	}
	switch under := typ.Underlying().(type) {
	case *types.Interface:
		// One line, since a new method breaks those who implement it.
		l.add("%s %s", name, l.spell(under))
		return
	case *types.Struct:
		l.add("%s struct", name)
		if types.Comparable(typ) {
			l.add("%s is comparable", name)
		}
		l.fields(name, under)
	default:
		l.add("%s type %s", name, l.spell(under))
	}
	for receiver, set := range map[string]types.Type{"value": typ, "pointer": types.NewPointer(typ)} {
		for method := range types.NewMethodSet(set).Methods() {
			if method.Obj().Exported() {
				l.add("%s.%s method of the %s %s", name, method.Obj().Name(), receiver, l.spell(method.Type()))
			}
		}
	}
}

func (l *listing) fields(name string, of *types.Struct) {
	for i := range of.NumFields() {
		if field := of.Field(i); field.Exported() {
			l.add("%s.%s field %s", name, field.Name(), l.spell(field.Type()))
			for tag := range strings.FieldsSeq(of.Tag(i)) {
				l.add("%s.%s tag %s", name, field.Name(), tag)
			}
		}
	}
}

// spell writes a type without what callers cannot tell apart: the names of
// parameters, aliases, and the internal package behind an alias.
func (l *listing) spell(typ types.Type) string {
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		name, ok := l.names[typ.Obj()]
		if !ok {
			name = qualified(typ.Obj())
		}
		return name + bracketed(each(typ.TypeArgs().Types(), l.spell))
	case *types.TypeParam:
		return fmt.Sprintf("T%d", typ.Index())
	case *types.Pointer:
		return "*" + l.spell(typ.Elem())
	case *types.Slice:
		return "[]" + l.spell(typ.Elem())
	case *types.Map:
		return "map[" + l.spell(typ.Key()) + "]" + l.spell(typ.Elem())
	case *types.Interface:
		return "interface{" + each(typ.Methods(), func(m *types.Func) string { return m.Name() + " " + l.spell(m.Type()) }) + "}"
	case *types.Signature:
		return l.signature(typ)
	default:
		return types.TypeString(typ, packageName)
	}
}

func (l *listing) signature(of *types.Signature) string {
	typeOf := func(v *types.Var) string { return l.spell(v.Type()) }
	constraints := each(of.TypeParams().TypeParams(), func(p *types.TypeParam) string { return l.spell(p.Constraint()) })
	params := each(of.Params().Variables(), typeOf)
	if of.Variadic() {
		params += "..."
	}
	return fmt.Sprintf("func%s(%s) (%s)", bracketed(constraints), params, each(of.Results().Variables(), typeOf))
}

func each[T any](all func(func(T) bool), spell func(T) string) string {
	var parts []string
	for one := range all {
		parts = append(parts, spell(one))
	}
	return strings.Join(parts, ", ")
}

func bracketed(list string) string {
	if list == "" {
		return ""
	}
	return "[" + list + "]"
}
