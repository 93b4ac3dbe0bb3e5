/* What nearly every source of the stand-in and of the kernels reads. */
#include <math.h>

#include <algorithm>
#include <functional>
#include <tuple>
#include <vector>
