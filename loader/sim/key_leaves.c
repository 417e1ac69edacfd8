/* EREPORT and EGETKEY. Every key derives from the constant below, which is public: it is the same
 * on all machines, so what a simulated enclave seals or attests is open to anyone. */
#include "sim/crypto.h"
#include "sim/pages.h"

static const uint8_t public_root_key[SGX_KEY_SIZE + 1] = "not a secret key";
static const uint8_t report_key_id[32] = "sgxrewrite simulated report key";

/* Everything that a key depends on. Changing this layout makes sealed files unreadable. */
struct key_dependencies {
    uint16_t name, policy, isv_prod_id, isv_svn;
    uint32_t miscselect, miscmask;
    struct sgx_attributes attributes, attribute_mask;
    uint8_t cpu_svn[16];
    uint8_t key_id[32];
    uint8_t mrenclave[32];
    uint8_t mrsigner[32];
};
static_assert(sizeof(struct key_dependencies) == 160);

static void cmac(const uint8_t *key, const void *bytes, size_t size, uint8_t *mac) {
    (model.has_fast_crypto ? model_cmac_fast : model_cmac)(key, bytes, size, mac);
}

static void derive_report_key(const uint8_t *mrenclave, struct sgx_attributes attributes,
                              uint32_t miscselect, const uint8_t *key_id, uint8_t *key) {
    struct key_dependencies input = {
        .name = KEYNAME_REPORT,
        .miscselect = miscselect,
        .attributes = attributes,
        .cpu_svn = MODEL_CPU_SVN,
    };
    memcpy(input.key_id, key_id, sizeof input.key_id);
    memcpy(input.mrenclave, mrenclave, sizeof input.mrenclave);
    cmac(public_root_key, &input, sizeof input, key);
}

static void derive_seal_key(const struct sgx_keyrequest *request, uint8_t *key) {
    const struct sgx_report_body *self = &enclave.identity;
    uint64_t flags_mask = request->attribute_mask.flags | ATTRIBUTE_INIT | ATTRIBUTE_DEBUG;
    struct key_dependencies input = {
        .name = KEYNAME_SEAL,
        .policy = request->key_policy,
        .isv_prod_id = self->isv_prod_id,
        .isv_svn = request->isv_svn,
        .miscselect = self->miscselect & request->miscmask,
        .miscmask = request->miscmask,
        .attributes = {self->attributes.flags & flags_mask,
                       self->attributes.xfrm & request->attribute_mask.xfrm},
        .attribute_mask = request->attribute_mask,
    };
    memcpy(input.cpu_svn, request->cpu_svn, sizeof input.cpu_svn);
    memcpy(input.key_id, request->key_id, sizeof input.key_id);
    if (request->key_policy & KEYPOLICY_MRENCLAVE)
        memcpy(input.mrenclave, self->mrenclave, sizeof input.mrenclave);
    if (request->key_policy & KEYPOLICY_MRSIGNER)
        memcpy(input.mrsigner, self->mrsigner, sizeof input.mrsigner);
    cmac(public_root_key, &input, sizeof input, key);
}

bool leaf_ereport(struct leaf_call *call) {
    if (!is_operand(call->rbx, SGX_TARGETINFO_ALIGNMENT) ||
        !is_operand(call->rcx, SGX_REPORTDATA_ALIGNMENT) ||
        !is_operand(call->rdx, SGX_REPORT_ALIGNMENT))
        return protection_fault(&call->fault);
    if (!access_page(call->rbx, PROT_READ, &call->fault) ||
        !access_page(call->rcx, PROT_READ, &call->fault) ||
        !access_page(call->rdx, PROT_WRITE, &call->fault))
        return false;
    const struct sgx_targetinfo *target = (const struct sgx_targetinfo *)call->rbx;
    if (!is_all_zero(target->reserved1, sizeof target->reserved1) ||
        !is_all_zero(target->reserved2, sizeof target->reserved2) ||
        !is_all_zero(target->reserved3, sizeof target->reserved3))
        return protection_fault(&call->fault);

    struct sgx_report report = {.body = enclave.identity};
    uint8_t key[SGX_KEY_SIZE];
    memcpy(report.body.report_data, (const void *)call->rcx, SGX_REPORTDATA_SIZE);
    memcpy(report.key_id, report_key_id, sizeof report.key_id);
    derive_report_key(target->measurement, target->attributes, target->miscselect, report.key_id,
                      key);
    cmac(key, &report.body, sizeof report.body, report.mac);
    memcpy((void *)call->rdx, &report, sizeof report);
    return true;
}

static uint64_t derive_key(const struct sgx_keyrequest *request, uint8_t *key) {
    const struct sgx_report_body *self = &enclave.identity;
    if (request->key_name > KEYNAME_SEAL)
        return SGX_INVALID_KEYNAME;
    if (request->key_name == KEYNAME_REPORT) {
        derive_report_key(self->mrenclave, self->attributes, self->miscselect, request->key_id,
                          key);
        return 0;
    }
    if (request->key_name != KEYNAME_SEAL)
        return SGX_INVALID_ATTRIBUTE; /* INIT grants no enclave the attributes for the others */
    for (size_t i = 0; i < sizeof self->cpu_svn; i++)
        if (request->cpu_svn[i] > self->cpu_svn[i])
            return SGX_INVALID_CPUSVN;
    if (request->isv_svn > self->isv_svn)
        return SGX_INVALID_ISVSVN;
    derive_seal_key(request, key);
    return 0;
}

bool leaf_egetkey(struct leaf_call *call) {
    if (!is_operand(call->rbx, SGX_KEYREQUEST_ALIGNMENT) ||
        !is_operand(call->rcx, SGX_KEY_ALIGNMENT))
        return protection_fault(&call->fault);
    if (!access_page(call->rbx, PROT_READ, &call->fault) ||
        !access_page(call->rcx, PROT_WRITE, &call->fault))
        return false;
    const struct sgx_keyrequest *request = (const struct sgx_keyrequest *)call->rbx;
    if ((request->key_policy & ~(KEYPOLICY_MRENCLAVE | KEYPOLICY_MRSIGNER)) ||
        request->config_svn || !is_all_zero(request->reserved1, sizeof request->reserved1) ||
        !is_all_zero(request->reserved2, sizeof request->reserved2))
        return protection_fault(&call->fault);
    call->rax = derive_key(request, (uint8_t *)call->rcx);
    return true;
}
