module github.com/snowshed/snowshed/examples

go 1.26.0

replace github.com/snowshed/snowshed => ..

require github.com/snowshed/snowshed v0.0.0
