#include "@mode@.h"
#include "prototype.h"

class @op@ : public tilewright::@base@ {};

REG_AUTO_MAPPING_OP(@op@);
