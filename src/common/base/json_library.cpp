// Boost.JSON's own code, compiled once, so that no program needs its shared library.
#include <boost/json/src.hpp>
